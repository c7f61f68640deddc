title: "Verification on CFP, on a frozen DINOv2"
about: >-
  Accuracy in percent on each fold's 700 pairs, with the protocol of the table `cfp`. The backbone
  is frozen, and the model sees no other photograph with an identity.
published_dataset: CFP, all ten folds (Sengupta et al., 2016)
# The shipped synthesizer does not affect the features, and scoring its views would take most of the time.
set: {data.dataset: cfp, model.shipped_turner: false, model.shipped_frontalizer: false}
folds: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
columns:
  verification_fp: Front and profile
  verification_ff: Two fronts
rows:
  - {name: "Control: pixels with LDA", config: mvp-dinov2, control: pixels_lda}
  - {name: MVP (ours on DINOv2), config: mvp-dinov2}
  - {name: Deep features, published: [84.91]}
  - {name: People, published: [94.57, 96.24]}
