like: table2
title: "HP-Capsule, Fig. 7: the hierarchy of subparts and parts"
about: Landmark errors are in percent of the distance between the eye centres; lower is better.
rows:
  - {name: "Control: mean shape", config: hpcapsule, control: mean_shape}
  - {name: "Control: mask cut", config: hpcapsule, control: mask_cut}
  - {name: HP-Capsule (ours), config: hpcapsule}
claims: []
figures: ["part_figures:hierarchy"]
