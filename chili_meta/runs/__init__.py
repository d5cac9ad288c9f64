"""One run from one configuration: its key, folder, pretraining and resume."""
