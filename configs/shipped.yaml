# The first step of `make weights`: our recipe, wider and for longer, on rendered faces that vary
# enough to carry over to photographs. shipped-photos.yaml starts from it.
method: hpcapsule
model:
  width: 32
  looks: 1
  recolour: 0.5
  decolour: 0.0
  occlude: 0.0
  optimiser: adam  # with Muon in both steps, the error on validation photos is a little higher
  learning_rate: 0.004
  visibility_pace: 0.07
data:
  subset: varied
  test_share: 0.02
  val_share: 0.02
  batch_size: 32
  steps_per_epoch: 250
trainer:
  max_epochs: 40
