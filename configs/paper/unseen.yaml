# With --data.novel_classes. The paper has no such protocol, and its rate makes ResNet-50 forget what new classes need.
pretrain:
  model:
    lr: 2.0e-5
meta:
  model:
    init_args:
      lr: 2.0e-5
      # The pretraining has not solved this task, so nothing need hold the steps back.
      eps: 1.0e-8
      averaged_steps: 1
protonet:
  model:
    init_args:
      temperature: 1
