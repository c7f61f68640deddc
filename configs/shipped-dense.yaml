# The last step of `make weights`, on top of hpcapsule-dense.yaml: on more faces, faster and for longer.
model:
  photos: 2000
  rendered_faces: 500
  learning_rate: 0.007
data:
  dataset: fairface
  val_share: 0.02
trainer:
  max_epochs: 22
