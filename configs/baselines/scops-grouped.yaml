# SCOPS with our grouping: four detailed parts and the rest. The rest is as in scops.yaml.
method: scops
model:
  detailed_share: 0.4
  # The weights of scops-photos. On rendered val people they help this grouping, and hurt SCOPS's own.
  concentration_weight: 160.0
  equivariance_weight: 120.0
  foreground_weight: 12.0
