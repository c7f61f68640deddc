# MVP for photographs in the wild, such as CFP's. It downloads an ImageNet ResNet-18.
method: mvp
model:
  backbone: resnet18.a1_in1k
  identity_units: 256
  reconstruction_units: 256
  identity_weight: 1.0
  identity_sharpness: 16.0
  identity_margin: 0.2
  matching_weight: 1.0
  turned_pairs: 0
  shipped_turner: true
  shipped_frontalizer: true
  learning_rate: 0.005
data:
  image_size: 64
  colour: true
  batch_size: 64
  in_twos: true
  steps_per_epoch: 100
  rotation: 6.0
  zoom: 0.06
  shift: 0.03
  recolour: 0.2
trainer:
  max_epochs: 8
