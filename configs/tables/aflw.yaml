title: "Parts and points on AFLW, trained on MTFL's photographs"
about: >-
  Landmark errors are in percent of the distance between the eye centres; lower is better. Every
  method trains on the same crops and outlines, with no landmarks. Our linear probe is
  cross-validated on MTFL's 2,995 AFLW crops. The photo recipe starts from the
  shipped weights, which saw FairFace, and trains against a frozen ImageNet ResNet-18. DFF and SCOPS
  use that network too, and DINOv2 its own. Baselines get ten parts for the points, and our second
  look except where it hurt DFF and DINOv2 on validation faces.
set: {data.dataset: mtfl}
columns:
  nme_points: NME, 10 points
  nme_l_5_hard: NME, hard masks
  all_connected: Every part in one piece, %
rows:
  - {name: "Control: mean shape", config: hpcapsule-photos, control: mean_shape, reads: {nme_l_5_hard: nme_l_5}}
  - {name: DFF, config: baselines/dff}
  - {name: "DFF, 10 parts", config: baselines/dff, set: {model.parts: 10}}
  - {name: SCOPS, config: baselines/scops-photos}
  - {name: "SCOPS, 10 parts", config: baselines/scops-photos, set: {model.parts: 10}, seeds: [0, 1, 2]}
  - {name: DINOv2 K-means, config: baselines/dinov2}
  - {name: "DINOv2 K-means, 10 parts", config: baselines/dinov2, set: {model.looks: 2, model.parts: 10}}
  - {name: "HP-Capsule (paper, our encoder)", config: paper/hpcapsule-anchored, set: {model.looks: 2}}
  - {name: HP-Capsule (ours for photos), config: hpcapsule-photos}
figures: ["part_figures:segmentations"]
