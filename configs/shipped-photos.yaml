# The second step of `make weights`, on top of hpcapsule-photos.yaml. Its start has seen no
# photograph, so it learns faster and for longer, trains its templates, and finds its outlines afresh.
model:
  drift_weight: 200.0
  keep_outlines: false
  freeze_batch_norm: false
  learning_rate: 0.006
  template_learning_rate: 0.02
  stage_two_share: 0.12
data:
  dataset: fairface
  val_share: 0.02
trainer:
  max_epochs: 32
