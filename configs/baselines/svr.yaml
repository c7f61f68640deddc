# The PCA of the raw pixels with support vector regression for yaw.
method: handcrafted
model:
  features: pixels
  yaw_regression: svr
data:
  steps_per_epoch: 1  # there is nothing to train
  mirror: false
  rotation: 0.0
  zoom: 0.0
  shift: 0.0
trainer:
  max_epochs: 1
