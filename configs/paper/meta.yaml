# Table 1 of the paper.
method: fomaml
trainer:
  max_epochs: 10
model:
  init_args:
    lr: 1.0e-4
