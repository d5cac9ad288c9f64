model:
  class_path: chili_meta.learners.anil.ANIL
