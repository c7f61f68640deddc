title: "Multi-View Perceptron, Fig. 4: original against reconstructed images"
about: Rank-1 accuracy in percent from LDA on the pixels of each image, or of its redrawing in the same view. The paper gives this figure as a plot only.
published_dataset: Multi-PIE
# The paper's first setting. It has a twentieth of the images, so the convolutional methods need less training.
set: {data.widest_yaw: 45, data.lights: neutral, trainer.max_epochs: 4}
columns:
  rank1_mean: Mean
  rank1_by_yaw/-45: "-45°"
  rank1_by_yaw/-30: "-30°"
  rank1_by_yaw/-15: "-15°"
  rank1_by_yaw/15: "+15°"
  rank1_by_yaw/30: "+30°"
  rank1_by_yaw/45: "+45°"
rows:
  - name: Original
    config: mvp
    reads: {rank1_mean: rank1_original_mean, rank1_by_yaw: rank1_original_by_yaw}
  - name: Reconstructed (paper)
    config: paper/mvp
    set: {trainer.max_epochs: 36}
    reads: {rank1_mean: rank1_reconstructed_mean, rank1_by_yaw: rank1_reconstructed_by_yaw}
  - name: Reconstructed (ours)
    config: mvp
    reads: {rank1_mean: rank1_reconstructed_mean, rank1_by_yaw: rank1_reconstructed_by_yaw}
claims:
  - {text: Reconstruction costs under 5 points, metric: rank1_mean, rising: [Original, Reconstructed (paper)], slack: 5}
figures: ["view_figures:by_view"]
