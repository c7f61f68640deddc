# Standardised pixels with LDA, and their PCA with linear regression for yaw.
method: handcrafted
model:
  features: pixels
  yaw_regression: linear
data:
  steps_per_epoch: 1  # there is nothing to train
  mirror: false
  rotation: 0.0
  zoom: 0.0
  shift: 0.0
trainer:
  max_epochs: 1
