# LBP histograms on a grid, with LDA.
method: handcrafted
model:
  features: lbp
data:
  steps_per_epoch: 1  # there is nothing to train
