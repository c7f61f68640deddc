title: "Face parsing on CelebAMask-HQ with no labels, one mask and ten"
about: >-
  IoU in percent, pooled over the pixels of the scored crops; higher is better. With no labels the
  mean is of skin, nose, mouth and two eye regions, each the hull of an eye and its brow, and parts are
  matched to classes on training faces. With masks it is of skin, nose, eyes, brows and mouth, so the two
  means are not comparable. A draw takes its masks at random from the training faces that show all five
  classes, and every method gets the same ones. The DINOv2 probe is a logistic regression on the
  teacher's two blocks at 392 px. The U-Net from scratch has adapt's network, augmentation and loss. The
  published rows are from Table 4 of SLiMe (Khani et al., 2024). They parse whole portraits into ten
  classes, with hair, ears, neck, cloth and background, on other test faces; the mean here is of their five
  face classes alone. We parse the detector's 128 px crops into five classes and the background.
protocol: parsing
published_dataset: CelebAMask-HQ, ten classes
seeds: [0, 1, 2]
columns:
  mean: Mean
  skin: Skin
  nose: Nose
  eye_regions: Eye regions
  eyes: Eyes
  brows: Brows
  mouth: Mouth
rows:
  - {name: "No labels, control: constant map", method: constant_map, set: {masks: 0}}
  - {name: "No labels: dense subparts", method: parts, set: {masks: 0}}
  - {name: "One mask, control: constant map", method: constant_map, set: {masks: 1}}
  - {name: "One mask, control: U-Net from scratch", method: scratch, set: {masks: 1}}
  - {name: "One mask, control: DINOv2 probe", method: dinov2_probe, set: {masks: 1}}
  - {name: "One mask: adapt", method: adapt, set: {masks: 1}}
  - {name: "One mask: SLiMe", published: [68.9, 86.8, 77.5, null, 61.3, 44.2, 74.8]}
  - {name: "Ten masks, control: constant map", method: constant_map, set: {masks: 10}}
  - {name: "Ten masks, control: U-Net from scratch", method: scratch, set: {masks: 10}}
  - {name: "Ten masks, control: DINOv2 probe", method: dinov2_probe, set: {masks: 10}}
  - {name: "Ten masks: adapt", method: adapt, set: {masks: 10}}
  - {name: "Ten masks: SLiMe", published: [75.5, 88.8, 79.1, null, 65.5, 62.0, 82.1]}
  - {name: "Ten masks: RepurposeGAN", published: [80.9, 90.0, 84.6, null, 75.4, 68.2, 86.5]}
