model:
  class_path: chili_meta.learners.protonet.ProtoNet
