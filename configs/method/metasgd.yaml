model:
  class_path: chili_meta.learners.metasgd.MetaSGD
