title: "HP-Capsule, Table 1: the VAF and the TPM"
about: NCD is in pixels, and the paper does not give its image size; the errors are in percent. Lower is better. Each row changes only what its name says in the paper recipe.
published_dataset: BP4D
columns:
  ncd: NCD
  nme_dl: NME_DL
  nme_l_5_hard: NME_L, 5 points, hard masks
  foreground_iou: Foreground IoU
rows:
  - {name: "Control: mean shape", config: paper/hpcapsule, control: mean_shape, reads: {nme_l_5_hard: nme_l_5}}
  - {name: "Control: mask cut", config: paper/hpcapsule, control: mask_cut}
  - {name: "No VAF, no TPM", config: paper/hpcapsule, set: {model.vaf: none, model.relations: kmeans}, published: [30.72]}
  - {name: "VAF, no TPM", config: paper/hpcapsule, set: {model.relations: kmeans}, published: [19.27, 6.21]}
  - {name: "VAF as printed, TPM", config: paper/hpcapsule, set: {model.vaf: printed}}
  - {name: "VAF as printed, images from -1 to 1, TPM", config: paper/hpcapsule, set: {model.vaf: printed, model.signed: true}}
  - {name: VAF and TPM, config: paper/hpcapsule, published: [18.79, 6.10]}
claims:
  - {text: The VAF makes parts more concentrated, metric: ncd, rising: ["VAF, no TPM", "No VAF, no TPM"]}
  - {text: The TPM makes parts more concentrated, metric: ncd, rising: [VAF and TPM, "VAF, no TPM"]}
  - {text: The TPM makes parts more consistent, metric: nme_dl, rising: [VAF and TPM, "VAF, no TPM"]}
figures: ["part_figures:templates", "part_figures:segmentations"]
