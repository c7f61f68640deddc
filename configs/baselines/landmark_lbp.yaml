# LBP histograms around the five true landmarks, with LDA.
method: handcrafted
model:
  features: landmark_lbp
data:
  steps_per_epoch: 1  # there is nothing to train
  mirror: false
  rotation: 0.0
  zoom: 0.0
  shift: 0.0
trainer:
  max_epochs: 1
