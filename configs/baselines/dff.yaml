# Deep Feature Factorization. The original uses VGG-19's last ReLU at 224 px.
method: factors
model:
  factorisation: nmf
  backbone: resnet18.a1_in1k
  layers: [2, 3]  # the best of five choices on val people
  input_size: 128
data:
  steps_per_epoch: 16  # 512 faces; NMF converges on them
  batch_size: 32
  mirror: false
  rotation: 0.0
  zoom: 0.0
  shift: 0.0
trainer:
  max_epochs: 1
