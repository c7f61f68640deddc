# Our best Multi-View Perceptron. docs/mvp.md explains each departure from the paper.
method: mvp
model:
  encoder: convolutional      # ours
  identity_units: 512         # paper, Sec. 3.1
  view_units: 10              # paper, Sec. 3.1
  reconstruction_units: 512   # ours: half the paper's, for speed
  view: continuous            # paper, Eq. 7
  samples: 3                  # ours: proposals near the earlier winners need few
  gradient: winner            # paper, Eq. 6
  proposals: winners          # ours
  synthesis: winners          # ours: one pass, where Sec. 2.2 searches many codes
  identity_weight: 0.2        # ours
  identity_sharpness: 8.0     # ours
  yaw_weight: 0.2             # ours
  turned_pairs: 6             # ours
  learning_rate: 0.003        # ours
  weight_decay: 0.05          # ours
data:
  image_size: 32              # paper, Sec. 3.1
  batch_size: 128             # ours
  steps_per_epoch: 250        # ours
  mirror: true                # ours
  rotation: 2.0               # ours
  zoom: 0.02                  # ours
  shift: 0.015                # ours
trainer:
  max_epochs: 10              # ours
