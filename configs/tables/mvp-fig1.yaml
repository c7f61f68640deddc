title: "Multi-View Perceptron, Fig. 1: the view spectrum and its features"
about: >-
  The mean cosine between the features of two images that share a person, or that share a view. A view
  feature is the code, of 128 uniform draws, that redraws the image best; no yaw is used to find it.
published_dataset: Multi-PIE
columns:
  identity_same_person: Identity features, same person
  identity_same_view: Identity features, same view
  view_same_person: View features, same person
  view_same_view: View features, same view
# Not our recipe: its proposals are drawn by yaw, so its codes follow the view by construction.
rows:
  - {name: MVP (paper), config: paper/mvp}
claims:
  - text: Identity features follow the person, not the view
    rising: [[MVP (paper), identity_same_view], [MVP (paper), identity_same_person]]
  - text: View features follow the view, not the person
    rising: [[MVP (paper), view_same_person], [MVP (paper), view_same_view]]
figures: ["view_figures:spectrum", "view_figures:features"]
