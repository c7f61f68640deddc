title: "Multi-View Perceptron, Table 1: recognition across views"
about: Rank-1 accuracy in percent under the neutral light, after LDA. Higher is better. We do not implement the first five methods.
published_dataset: Multi-PIE
# The paper's first setting. It has a twentieth of the images, so the convolutional methods need less training.
set: {data.widest_yaw: 45, data.lights: neutral, trainer.max_epochs: 4}
columns:
  rank1_mean: Mean
  rank1_by_yaw/-15: "-15°"
  rank1_by_yaw/15: "+15°"
  rank1_by_yaw/-30: "-30°"
  rank1_by_yaw/30: "+30°"
  rank1_by_yaw/-45: "-45°"
  rank1_by_yaw/45: "+45°"
rows:
  - name: VAAM
    published: [86.9, 95.7, 95.7, 89.5, 91.0, 74.1, 74.8]
  - name: FA-EGFC
    published: [92.7, 99.3, 99.0, 92.9, 95.0, 84.7, 85.2]
  - name: SA-EGFC
    published: [97.2, 99.7, 99.7, 98.3, 98.7, 93.0, 93.6]
  - name: LE
    published: [93.2, 99.9, 99.7, 95.5, 95.5, 86.9, 81.8]
  - name: CRBM
    published: [87.6, 94.9, 96.4, 88.3, 90.5, 80.3, 75.2]
  - name: "Control: raw pixels"
    config: mvp
    control: pixels_lda
  - name: FIP
    config: baselines/fip
    published: [95.6, 100.0, 98.5, 96.4, 95.6, 93.4, 89.8]
  - name: RL
    config: baselines/fip
    reads: {rank1_mean: rank1_by_layer/image, rank1_by_yaw: rank1_by_layer_and_yaw/image}
    published: [98.3, 100.0, 99.3, 98.5, 98.5, 95.6, 97.8]
  - name: MVP (paper) h2
    config: paper/mvp
    set: {trainer.max_epochs: 36}
    published: [98.1, 100.0, 100.0, 100.0, 99.3, 93.4, 95.6]
  - name: MVP (paper) h2, augmented as FIP is
    config: paper/mvp
    set: {trainer.max_epochs: 36, data.mirror: true, data.rotation: 2.0, data.zoom: 0.02, data.shift: 0.015}
  - name: MVP (ours) h2
    config: mvp
claims:
  - {text: MVP beats FIP, metric: rank1_mean, rising: [FIP, MVP (paper) h2]}
  - {text: MVP comes within a point of RL, metric: rank1_mean, rising: [RL, MVP (paper) h2], slack: 1}
figures: ["view_figures:by_view"]
