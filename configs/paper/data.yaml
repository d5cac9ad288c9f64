# Section 3.2 and Table 1 of the paper.
data:
  image_size: 224
  flip: 0.5
  jitter: 0.3
  way: 3
  queries: 5
  train_episodes: 100
  val_episodes: 20
  test_episodes: 50
