like: table2
title: "Table 2's methods, with and without what our recipe adds"
about: Not in the paper. Our grouping is four detailed parts and the rest. Landmark errors are in percent of the distance between the eye centres; lower is better.
published_dataset: ""
rows:
  - {name: "Control: mean shape", config: hpcapsule, control: mean_shape, reads: {nme_l_5_hard: nme_l_5}}
  - {name: "Control: mask cut", config: hpcapsule, control: mask_cut}
  - {name: DFF, config: baselines/dff}
  - {name: DFF with our grouping, config: baselines/dff, set: {model.detailed_share: 0.4}}
  - {name: DFF with our grouping by position, config: baselines/dff, set: {model.detailed_share: 0.4, model.factorisation: position}}
  - {name: SCOPS, config: baselines/scops}
  - {name: SCOPS with our grouping, config: baselines/scops-grouped}
  - {name: DINOv2 K-means, config: baselines/dinov2}
  - {name: DINOv2 K-means with our grouping, config: baselines/dinov2, set: {model.detailed_share: 0.6}}
  - {name: HP-Capsule (paper), config: paper/hpcapsule}
  - {name: "HP-Capsule (paper, with Muon)", config: paper/hpcapsule, set: {model.optimiser: muon}}
  - {name: "HP-Capsule (paper, our encoder)", config: paper/hpcapsule-anchored}
  - {name: "HP-Capsule (ours, with Adam)", config: hpcapsule, set: {model.optimiser: adam}}
  - {name: "HP-Capsule (ours, with Adam for 20 epochs)", config: hpcapsule, set: {model.optimiser: adam, model.visibility_pace: 0.07, trainer.max_epochs: 20}}
  - {name: HP-Capsule (ours), config: hpcapsule}
claims: []
figures: ["part_figures:segmentations"]
