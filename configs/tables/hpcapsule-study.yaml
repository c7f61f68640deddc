title: "HP-Capsule: what limits the paper's recipe"
about: >-
  Not in the paper. Scored on validation people. Errors are in percent of the distance between the
  eye centres; lower is better. Each row changes one thing in the first, and one that changes only
  stage 2 shares its stage 1.
config: paper/hpcapsule
set: {data.score_on: val, model.grouping: maps}
columns:
  nme_l_5: NME_L, 5 points
  control/mask_cut/nme_l_5: Mask cut
  nme_l_5_hard: NME_L, hard masks
  nme_points: NME, 10 points
  connected: Least connected part, %
rows:
  - name: &base Eq. 10 to the letter
  - {name: "Eq. 10 on centroids, over all images", stage1_from: *base, set: {model.grouping: trajectory}}
  - {name: "Eq. 10 on centroids, in each image", stage1_from: *base, set: {model.grouping: position}}
  - {name: "Not the paper's: grouping by motion", stage1_from: *base, set: {model.grouping: motion}}
  - {name: Eq. 11 at 30 times the weight, stage1_from: *base, set: {model.silhouette_weight: 3.0}}
  - {name: Eq. 11 at 64 px, stage1_from: *base, set: {model.silhouette_size: 64}}
  - {name: Three times the stage 2, stage1_from: *base, set: {model.stage_two_share: 0.75}}
  - {name: Masks that end above the brows, set: {data.subset: short-mask}}
  - {name: "Those masks, in a tighter crop", set: {data.subset: short-mask-tight}}
  - {name: 128 px, set: {data.image_size: 128}}
  - {name: Ten times the steps, set: {data.steps_per_epoch: 2000, model.patience: 20}}
figures: ["part_figures:segmentations"]
