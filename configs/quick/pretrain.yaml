trainer:
  max_epochs: 5
