title: "HP-Capsule: what the hierarchy does"
about: Not in the paper. All figures are in percent. A constant gives every face the same presences and the same table of relations.
columns:
  decisive: Presences on or off
  regrouped: Subparts regrouped
  nme_turned: NME_L, turned faces
  template_match: Template match
rows:
  - {name: "Control: mean shape", config: hpcapsule, control: mean_shape}
  - {name: "Control: a constant", config: hpcapsule, control: constant}
  - {name: "Control: swapped templates", config: hpcapsule, control: swapped}
  - {name: Paper recipe, config: paper/hpcapsule}
  - {name: Our recipe, config: hpcapsule}
claims:
  - {text: The TPM beats a constant table by 5% on turned faces, metric: nme_turned, rising: [Our recipe, "Control: a constant"], factor: 1.05}
figures: ["part_figures:templates", "part_figures:hierarchy"]
