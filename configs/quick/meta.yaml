method: fomaml
trainer:
  max_epochs: 3
