# Our best HP-Capsule for a bare folder of photographs. It starts from the shipped weights, and
# downloads an ImageNet ResNet-18 that serves training alone. The rest is as in hpcapsule.yaml.
method: hpcapsule
init_ckpt: shipped
model:
  consistency_weight: 5.0
  drift_weight: 10.0  # your faces' mean shape is not that of the starting weights' data
  feature_weight: 15.0
  first_sigma: 0.08
  sigma: 0.08
  occlude: 0.4
  foreground: outline  # the straightened view of a tight crop leaves out the forehead
  keep_outlines: true  # found afresh, a nose can take in a bright cheek
  freeze_batch_norm: true
  decision_weight: 0.4
  optimiser: adam
  learning_rate: 0.0005  # so that the encoder does not forget the poses that your photos lack
  template_learning_rate: 0.0  # retrained on fewer photos, the templates locate landmarks less well
  visibility_pace: 0.07
  stage_two_share: 0.25
  patience: 20
data:
  batch_size: 32
  steps_per_epoch: 500
  # The two looks warp each face themselves. Plain crops let the backbone's features be remembered.
  mirror: false
  rotation: 0.0
  zoom: 0.0
  shift: 0.0
trainer:
  max_epochs: 4
