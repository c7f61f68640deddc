like: table2
title: HP-Capsule trained on a GPU
about: Not in the paper. The controls are at 128 px. Landmark errors are in percent of the distance between the eye centres; lower is better.
published_dataset: ""
rows:
  - {name: "Control: mean shape", config: hpcapsule-gpu, control: mean_shape, reads: {nme_l_5_hard: nme_l_5}}
  - {name: "Control: mask cut", config: hpcapsule-gpu, control: mask_cut}
  - {name: Our recipe at 64 px, config: hpcapsule}
  - {name: Our recipe at 128 px, config: hpcapsule-gpu}
claims: []
figures: []
