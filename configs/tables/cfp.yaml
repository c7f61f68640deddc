title: "Verification on CFP: is this profile the person of that front?"
about: >-
  Accuracy in percent on each fold's 700 pairs; higher is better, and chance is 50. A model trains on
  eight folds, and its threshold comes from a ninth. Faces are aligned by CFP's own points. The CNN and
  our recipe start from an ImageNet ResNet-18, and see no other photograph with an identity.
published_dataset: CFP, all ten folds (Sengupta et al., 2016)
set: {data.dataset: cfp, data.colour: true, data.image_size: 64}
folds: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
columns:
  verification_fp: Front and profile
  verification_ff: Two fronts
rows:
  - {name: "Control: pixels with LDA", config: mvp-photos, control: pixels_lda}
  - {name: LBP, config: baselines/lbp}
  - {name: CNN, config: baselines/cnn-photos}
  - {name: MVP (ours for photos), config: mvp-photos}
  - {name: Deep features, published: [84.91]}
  - {name: People, published: [94.57, 96.24]}
figures: ["view_figures:spectrum"]
