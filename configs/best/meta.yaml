method: ridge
trainer:
  max_epochs: 4
model:
  init_args:
    backbone: vit_small_patch14_dinov2.lvd142m+attention
    frozen: true
    views: 2
    lr: 1.0e-3
    # Only the pooling is trained, so the steps need no damping.
    eps: 1.0e-8
    averaged_steps: 1
