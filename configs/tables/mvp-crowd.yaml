title: "Multi-View Perceptron: Table 2's trained methods, with four times the people"
about: >-
  Mean rank-1 in percent as in Table 2. Every method trains on 720 people for 16,000 steps of 128.
  "View given" skips the search: each pair takes one code near its view's own.
set: {data.subset: crowd, trainer.max_epochs: 64}
columns:
  rank1_mean: Mean
  control/pixels_lda/rank1_mean: Raw pixels
rows:
  - {name: CNN, config: baselines/cnn}
  - {name: FIP, config: baselines/fip}
  - {name: MTL+RL, config: baselines/mtl}
  - name: &mvp "MVP (paper) h2, view given"
    config: paper/mvp
    set: {model.proposals: winners, model.synthesis: winners, model.samples: 1}
claims:
  - {text: MVP's h2 beats CNN, metric: rank1_mean, rising: [CNN, *mvp]}
  - {text: MVP's h2 beats FIP, metric: rank1_mean, rising: [FIP, *mvp]}
  - {text: MVP's h2 beats MTL+RL, metric: rank1_mean, rising: [MTL+RL, *mvp]}
