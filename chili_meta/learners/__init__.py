"""The LightningModules: supervised pretraining and one file for each meta-learner."""
