# The paper does not give these; see docs/paper.md.
trainer:
  max_epochs: 20
model:
  lr: 1.0e-4
