# CNN: an identity softmax.
# The trunk, augmentation, optimiser and steps are those of configs/mvp.yaml.
method: convnet
model:
  objective: identity
  identity_sharpness: 16.0
  learning_rate: 0.003
  weight_decay: 0.05
data:
  mirror: true
  rotation: 2.0
  zoom: 0.02
  shift: 0.015
trainer:
  max_epochs: 10
