title: "Multi-View Perceptron, Fig. 3: the sampling"
about: The loss is half the squared error per pixel, over that pixel's variance, on validation people.
published_dataset: Multi-PIE
set: {data.widest_yaw: 45, data.lights: neutral, data.batch_size: 64}
columns:
  val/image: Reconstruction loss
  train/winner_weight: Winner's weight
  train/weights_near_zero: Share of weights below 0.01
rows:
  - {name: S = 1, config: paper/mvp, set: {model.samples: 1}}
  - {name: S = 5, config: paper/mvp, set: {model.samples: 5}}
  - {name: S = 20, config: paper/mvp}
  - {name: S = 50, config: paper/mvp, set: {model.samples: 50}}
  - {name: "S = 20, weighted", config: paper/mvp, set: {model.gradient: weighted}}
claims:
  - {text: Twenty samples come within 10% of fifty, metric: val/image, rising: [S = 20, S = 50], factor: 0.909}
  - {text: "One sample takes over 80% of the weight, which a lone sample has in full", metric: train/winner_weight, rising: [S = 1, S = 20], factor: 0.8}
  - {text: The winner's gradient comes within 5% of the weighted sum, metric: val/image, rising: [S = 20, "S = 20, weighted"], factor: 0.952}
figures: ["view_figures:convergence"]
