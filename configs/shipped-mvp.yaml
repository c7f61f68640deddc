# The settings of the shipped MVP weights. Alone it trains on rendered faces; `make weights-mvp`
# mixes London and FairFace into the batches, and adds the warp decoder and the frontalizer.
method: mvp
model:
  identity_units: 192
  reconstruction_units: 192
  identity_weight: 0.1
  identity_sharpness: 16.0
  matching_weight: 0.2
  yaw_weight: 1.0
  turned_pairs: 0
data:
  subset: turning
  image_size: 96
  colour: true
  batch_size: 40
  in_twos: true
  rotation: 10.0
  zoom: 0.12
  shift: 0.05
  recolour: 0.4
  test_share: 0.05
  val_share: 0.05
trainer:
  max_epochs: 16
