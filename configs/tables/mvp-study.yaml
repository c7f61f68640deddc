title: "Multi-View Perceptron: what limits the paper's recipe"
about: >-
  Not in the paper. Mean rank-1 in percent as in Table 2, beside raw pixels on the same images. "View
  given" skips the search: each pair takes one code near its view's own. The rows after the short run
  each change one thing in it.
config: paper/mvp
columns:
  rank1_mean: h2
  rank1_by_layer/h1: h1
  control/pixels_lda/rank1_mean: Raw pixels
rows:
  - {name: The recipe}
  - {name: Local contrast as its input, set: {model.dense_input: contrast}}
  - name: With our augmentation
    set: {data.mirror: true, data.rotation: 2.0, data.zoom: 0.02, data.shift: 0.015}
  - name: "Short run: 4,000 steps, view given"
    set: &short {model.proposals: winners, model.synthesis: winners, model.samples: 1, trainer.max_epochs: 16}
  - {name: A third of the people, set: {<<: *short, data.val_share: 0.7}}
  - {name: Four times the people, set: {<<: *short, data.subset: crowd}}
  - {name: Four times the people and the steps, set: {<<: *short, data.subset: crowd, trainer.max_epochs: 64}}
  - {name: Soft light, set: {<<: *short, data.subset: soft-light}}
  - {name: One wall for all, set: {<<: *short, data.subset: one-wall}}
  - {name: Marked skin, set: {<<: *short, data.subset: marked-skin}}
claims:
  - text: The recipe leads raw pixels by 15 points
    rising: [[The recipe, control/pixels_lda/rank1_mean], [The recipe, rank1_mean]]
    slack: -15
