# SCOPS for photographs. The rest is as in scops.yaml.
method: scops
model:  # the best of 12 runs with ten parts on MTFL's val faces; with little concentration, parts empty
  looks: 2
  concentration_weight: 160.0
  equivariance_weight: 120.0
  foreground_weight: 12.0
data:  # the warps that hpcapsule-photos gives its first look
  rotation: 30.0
  zoom: 0.25
  shift: 0.08
