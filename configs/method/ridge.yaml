model:
  class_path: chili_meta.learners.ridge.Ridge
