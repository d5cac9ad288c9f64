model:
  init_args:
    temperature: 1 # The pooling's embeddings are normalised.
