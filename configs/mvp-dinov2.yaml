# MVP for photographs, on the features of a frozen DINOv2-small, which it downloads.
method: mvp
model:
  encoder: frozen
  backbone: vit_small_patch14_reg4_dinov2.lvd142m
  identity_units: 512
  reconstruction_units: 256
  identity_weight: 1.0
  matching_weight: 3.0
  turned_pairs: 0
  shipped_turner: true
  shipped_frontalizer: true
  learning_rate: 0.0015
data:
  image_size: 128
  colour: true
  in_twos: true
  # With mirroring as the only augmentation, each crop's features are computed twice and cached.
  rotation: 0.0
  zoom: 0.0
  shift: 0.0
trainer:
  max_epochs: 2
