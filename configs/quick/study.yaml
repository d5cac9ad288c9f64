# The smallest grid that fills every kind of table.
seeds: [42, 43]
shots: [1, 5]
backbones: [resnet50plus, resnet50, resnet50plus_eca3]
methods: [fomaml, protonet, relationnet]
data:
  train_episodes: 5
  val_episodes: 2
  test_episodes: 10
