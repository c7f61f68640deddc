# Our best HP-Capsule. docs/hpcapsule.md explains each departure from the paper, and what it gains.
method: hpcapsule
model:
  subparts: 75                  # paper, Sec. 3.3
  parts: 5                      # paper, Sec. 4.5
  template_size: 20             # ours: the paper gives no value
  template_scale: 0.3           # ours: the paper gives no value
  width: 24                     # ours: the paper gives no value
  first_radius: 0.65            # ours: the paper gives no value
  encoder: anchored             # ours
  pixels: relative              # ours
  signed: false                 # ours: the paper gives no range
  vaf: continuous               # ours: a reading of Eq. 4 whose edge has a gradient
  threshold: 0.5                # ours: the paper gives no value
  active: 45                    # ours: the paper gives no value
  first_sigma: 0.15             # ours: the paper gives no value
  sigma: 0.06                   # ours: the paper gives no value
  flatten_light: 0.08           # ours
  detail_emphasis: 1.0          # ours
  recolour: 0.4                 # ours
  decolour: 0.15                # ours
  occlude: 0.1                  # ours
  looks: 2                      # ours
  relations: tpm                # paper, Eq. 9
  grouping: votes               # ours
  presence_weight: 0.0012       # ours: the paper gives none of these six weights
  concentration_weight: 0.02    # ours
  balance_weight: 0.005         # ours
  classification_weight: 0.5    # ours
  silhouette_weight: 0.1        # ours
  relation_weight: 0.02         # ours
  decision_weight: 0.25         # ours
  likeness_weight: 20.0         # ours
  optimiser: muon               # ours
  learning_rate: 0.008          # ours: the paper's 0.0001 is for far longer runs
  template_learning_rate: 0.03  # ours
  visibility_pace: 0.1          # ours
  stage_two_share: 0.25         # ours
  patience: 4                   # ours: the paper trains stage 1 "to converge"
data:
  image_size: 64                # ours: the paper gives no value
  batch_size: 64                # ours: the paper gives no value
  steps_per_epoch: 125          # ours
  mirror: true                  # ours
  rotation: 12.0                # ours
  zoom: 0.12                    # ours
  shift: 0.06                   # ours
trainer:
  max_epochs: 12                # ours
