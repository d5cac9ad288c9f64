# Small photos and few episodes: a first look within minutes on a laptop.
data:
  image_size: 112
  train_episodes: 10
  val_episodes: 4
  test_episodes: 15
