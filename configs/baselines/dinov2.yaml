# K-means on DINOv2's patch features: what a researcher would try first today.
method: factors
model:
  factorisation: kmeans
  backbone: vit_small_patch14_dinov2.lvd142m
  layers: [11]  # the last; better than 8 on val people
  input_size: 140
  sharpness: 40.0
data:
  steps_per_epoch: 16  # 512 faces; K-means converges on them
  batch_size: 32
  mirror: false
  rotation: 0.0
  zoom: 0.0
  shift: 0.0
trainer:
  max_epochs: 1
