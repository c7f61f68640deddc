# Dense subparts, the last stage of the photo recipe: the shipped U-Net learns to trace the parts of
# frozen capsules on your photos. It downloads DINOv2, which serves training alone.
# See docs/hpcapsule.md.
method: hpcapsule_dense
init_ckpt: shipped  # or a finished run of hpcapsule-photos, whose data are then the default
data:
  image_size: 128
  batch_size: 12
  steps_per_epoch: 500
  mirror: true
  rotation: 25.0
  zoom: 0.25
  shift: 0.08
trainer:
  max_epochs: 4
