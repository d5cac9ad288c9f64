# The pooling has built-in weights, and the head is fitted in closed form; see docs/best.md.
trainer:
  max_epochs: 0
model:
  backbone: vit_small_patch14_dinov2.lvd142m+attention
  frozen: true
  views: 2
