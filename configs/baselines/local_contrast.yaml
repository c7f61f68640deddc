# Pixels as the paper recipe's network is given them, with LDA: how much of its gain is that step's?
method: handcrafted
model:
  features: local_contrast
data:
  steps_per_epoch: 1  # there is nothing to train
  mirror: false
  rotation: 0.0
  zoom: 0.0
  shift: 0.0
trainer:
  max_epochs: 1
