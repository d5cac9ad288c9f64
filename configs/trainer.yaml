# Under every run. A null precision becomes bf16-mixed where the hardware has bf16 natively, else 32-true.
trainer:
  devices: 1
  log_every_n_steps: 5
  num_sanity_val_steps: 0
  enable_checkpointing: false # A run writes its own model.ckpt and resume.ckpt.
  enable_model_summary: false
