model:
  class_path: chili_meta.learners.fomaml.FOMAML
  init_args:
    inner_lr: 1.0e-2 # Table 1 of the paper.
