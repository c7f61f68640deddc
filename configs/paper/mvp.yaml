# The Multi-View Perceptron as its paper describes it.
method: mvp
model:
  encoder: dense              # paper, Fig. 2; ours: ReLU and batch norm
  dense_input: root           # ours: the paper does not say how pixels are scaled
  identity_units: 512         # paper, Sec. 3.1
  view_units: 10              # paper, Sec. 3.1
  reconstruction_units: 1024  # paper, Sec. 3.1
  view: discrete              # paper, Sec. 2
  samples: 20                 # paper, Sec. 3.1
  gradient: winner            # paper, Eq. 6
  proposals: uniform          # paper, Sec. 2.1
  synthesis: search           # paper, Sec. 2.2
  identity_weight: 0.0        # paper: it has no such loss
  yaw_weight: 0.0             # paper, Sec. 2.3
  turned_pairs: 0             # paper, Fig. 2: one dense decoder
  weight_decay: 0.0           # paper: it names none
  learning_rate: 0.003        # ours: the paper gives no value
data:
  image_size: 32              # paper, Sec. 3.1
  batch_size: 128             # ours: the paper gives no value
  steps_per_epoch: 250        # ours
  mirror: false               # paper: it names no augmentation
  rotation: 0.0               # paper: likewise
  zoom: 0.0                   # paper: likewise
  shift: 0.0                  # paper: likewise
trainer:
  max_epochs: 36              # ours: the paper gives no value; see the table mvp-study
