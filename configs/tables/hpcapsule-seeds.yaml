title: "HP-Capsule: the paper's recipe at 128 px, on three seeds"
about: >-
  Not in the paper. The best setting of hpcapsule-study, on test people. Errors are in percent of the
  distance between the eye centres; lower is better. The rows of one seed share their stage 1.
config: paper/hpcapsule
set: {model.grouping: maps, data.image_size: 128}
seeds: [0, 1, 2]
columns:
  nme_l_5: NME_L, 5 points
  nme_l_5_hard: NME_L, hard masks
  connected: Least connected part, %
rows:
  - {name: &control "Control: mask cut", control: mask_cut}
  - name: &base Eq. 10 to the letter
  - {name: "Not the paper's: blurred part maps", stage1_from: *base, set: {model.smoothing: 0.04}}
claims:
  - {text: The paper's recipe beats the mask cut, metric: nme_l_5, rising: [*base, *control]}
figures: ["part_figures:segmentations"]
