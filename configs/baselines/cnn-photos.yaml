# CNN for photographs: the trunk, softmax, batches, augmentation and steps of configs/mvp-photos.yaml.
method: convnet
model:
  objective: identity
  backbone: resnet18.a1_in1k
  identity_margin: 0.2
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
