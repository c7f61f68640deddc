title: What each piece of our MVP recipe adds
about: >-
  Rank-1 accuracy in percent, as in Table 2; higher is better. The CNN has one layer of features,
  which stands in both columns. At 18 epochs it takes about as long to train as our recipe does at 10.
columns:
  rank1_by_layer/h2: h2
  rank1_by_layer/h1: h1
rows:
  - {name: "Control: raw pixels", config: mvp, control: pixels_lda, reads: &one {rank1_by_layer/h2: rank1_mean, rank1_by_layer/h1: rank1_mean}}
  - {name: CNN, config: baselines/cnn, reads: *one}
  - {name: CNN at equal cost, config: baselines/cnn, set: {trainer.max_epochs: 18}, reads: *one}
  - {name: CNN with our softer softmax, config: baselines/cnn, set: {model.identity_sharpness: 8.0}, reads: *one}
  - {name: One sample, config: mvp, set: {model.samples: 1}}
  - {name: No identity loss, config: mvp, set: {model.identity_weight: 0}}
  - {name: No drawing loss, config: mvp, set: {model.image_weight: 0}}
  - {name: MVP (ours), config: mvp}
