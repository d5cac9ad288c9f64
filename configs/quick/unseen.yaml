# With --data.novel_classes. Pretraining has not separated these classes, so their distances need no scaling.
protonet:
  model:
    init_args:
      temperature: 1
