like: table2
title: "HP-Capsule, Table 3: trained on one data set, tested on another"
published_dataset: BP4D to Multi-PIE
transfer: true
rows:
  - {name: "Control: mean shape", config: hpcapsule, control: mean_shape}
  - {name: "Control: mask cut", config: hpcapsule, control: mask_cut}
  - {name: DFF with our grouping, config: baselines/dff, set: {model.detailed_share: 0.4}, published: [21.88, 20.21, 17.35]}
  - {name: SCOPS with our grouping, config: baselines/scops-grouped, published: [16.15, 15.25, 13.54]}
  - {name: DINOv2 K-means, config: baselines/dinov2}
  - {name: HP-Capsule (paper), config: paper/hpcapsule, published: [12.34, 12.30, 11.57]}
  - {name: HP-Capsule (ours), config: hpcapsule}
figures: ["part_figures:segmentations"]
