title: "HP-Capsule: our recipe, less one setting at a time"
about: Not in the paper. Scored on validation people, since it decides what the recipe keeps. Errors are in percent of the distance between the eye centres; lower is better.
published_dataset: ""
set: {data.score_on: val}
columns:
  nme_l_5_hard: NME_L, 5 points, hard masks
  nme_points: NME, 10 points
  part_iou: Part IoU
  connected: Least connected part, %
rows:
  - {name: "Control: mean shape", config: hpcapsule, control: mean_shape, reads: {nme_l_5_hard: nme_l_5}}
  - {name: "Control: mask cut", config: hpcapsule, control: mask_cut}
  - {name: Our recipe, config: hpcapsule}
  - {name: No flatten_light, config: hpcapsule, set: {model.flatten_light: 0}}
  - {name: No detail_emphasis, config: hpcapsule, set: {model.detail_emphasis: 0}}
  - {name: Grouping by position, config: hpcapsule, set: {model.grouping: position}}
  - {name: One look, config: hpcapsule, set: {model.looks: 1}}
  - {name: No input augmentation, config: hpcapsule, set: {model.recolour: 0, model.decolour: 0, model.occlude: 0}}
claims:
  - {text: Voted masks fit the features better, metric: part_iou, rising: [Grouping by position, Our recipe]}
  - {text: Leaving the skin out of the features lowers the error, metric: nme_l_5_hard, rising: [Our recipe, Grouping by position]}
  - {text: Normalizing the illumination lowers the error, metric: nme_l_5_hard, rising: [Our recipe, No flatten_light]}
  - {text: Emphasising detail lowers the error, metric: nme_l_5_hard, rising: [Our recipe, No detail_emphasis]}
  - {text: A second look lowers the error, metric: nme_l_5_hard, rising: [Our recipe, One look]}
figures: ["part_figures:segmentations"]
