"""From a folder of photos to episodes that are split by plant."""
