# SCOPS on a ResNet-18, trained for longer than our recipe is.
method: scops
model:  # the best of 14 short runs on val people; much more equivariance or semantics empties parts
  concentration_weight: 20.0
  equivariance_weight: 2.0
  centroid_weight: 30.0
  semantic_weight: 2.0
  foreground_weight: 4.0
  warp_rotation: 30.0
  learning_rate: 0.003
data:
  batch_size: 12
  steps_per_epoch: 125
  mirror: true
  rotation: 12.0
  zoom: 0.12
  shift: 0.06
trainer:
  max_epochs: 12
