model:
  class_path: chili_meta.learners.relationnet.RelationNet
