data:
  image_size: 448 # Each view is 224 pixels, and the closest shows half the photo's width.
  train_episodes: 40
