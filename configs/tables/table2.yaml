title: "HP-Capsule, Table 2: unsupervised face segmentation"
about: Landmark errors are in percent of the distance between the eye centres; lower is better. DFF and SCOPS use a ResNet-18, where the originals use VGG-19. Each baseline has the grouping, its own or ours, that did better on validation people; the published ones have their own.
published_dataset: BP4D
columns:
  nme_l_5: NME_L, 5 points
  nme_l_68: NME_L, 68 points
  nme_dl: NME_DL
  nme_l_5_hard: NME_L, 5 points, hard masks
  part_iou: Part IoU
  foreground_iou: Foreground IoU
  connected: Least connected part, %
rows:
  - {name: "Control: mean shape", config: hpcapsule, control: mean_shape}
  - {name: "Control: mask cut", config: hpcapsule, control: mask_cut}
  - {name: DFF with our grouping, config: baselines/dff, set: {model.detailed_share: 0.4}, published: [18.85, 18.62, 12.26]}
  - {name: SCOPS with our grouping, config: baselines/scops-grouped, published: [9.10, 9.67, 6.74]}
  - {name: DINOv2 K-means, config: baselines/dinov2}
  - {name: HP-Capsule (paper), config: paper/hpcapsule, published: [8.81, 9.11, 6.10]}
  - {name: HP-Capsule (ours), config: hpcapsule}
claims:
  - {text: HP-Capsule beats SCOPS on NME_L with 5 points, metric: nme_l_5, rising: [HP-Capsule (paper), SCOPS with our grouping]}
  - {text: HP-Capsule beats SCOPS on NME_L with 68 points, metric: nme_l_68, rising: [HP-Capsule (paper), SCOPS with our grouping]}
  - {text: HP-Capsule beats SCOPS on NME_DL, metric: nme_dl, rising: [HP-Capsule (paper), SCOPS with our grouping]}
  - {text: SCOPS beats DFF, metric: nme_l_5, rising: [SCOPS with our grouping, DFF with our grouping]}
figures: ["part_figures:segmentations", "part_figures:hierarchy"]
