title: "Multi-View Perceptron, Table 2: recognition across views and lights"
about: Rank-1 accuracy in percent, after LDA, with one frontal gallery image of each person. Higher is better.
published_dataset: Multi-PIE
seeds: [0, 1, 2]
columns:
  rank1_mean: Mean
  rank1_by_yaw/0: "0°"
  rank1_by_yaw/-15: "-15°"
  rank1_by_yaw/15: "+15°"
  rank1_by_yaw/-30: "-30°"
  rank1_by_yaw/30: "+30°"
  rank1_by_yaw/-45: "-45°"
  rank1_by_yaw/45: "+45°"
  rank1_by_yaw/-60: "-60°"
  rank1_by_yaw/60: "+60°"
rows:
  - name: Raw pixels
    config: baselines/pixels
    set: {model.features: raw}
    seeds: [0]  # nothing in these four is random
    published: [36.7, 81.3, 59.2, 58.3, 35.5, 37.3, 21.0, 19.7, 12.8, 7.63]
  - name: Pixels with local contrast
    config: baselines/local_contrast
    seeds: [0]
  - name: LBP
    config: baselines/lbp
    seeds: [0]
    published: [50.2, 89.1, 77.4, 79.1, 56.8, 55.9, 35.2, 29.7, 16.2, 14.6]
  - name: Landmark LBP
    config: baselines/landmark_lbp
    seeds: [0]
    published: [63.2, 94.9, 83.9, 82.9, 71.4, 68.2, 52.8, 48.3, 35.5, 32.1]
  - name: CNN
    config: baselines/cnn
    published: [58.1, 64.6, 66.2, 62.8, 60.7, 63.6, 56.4, 57.9, 46.4, 44.2]
  - name: FIP
    config: baselines/fip
    published: [72.9, 94.3, 91.4, 90.0, 78.9, 82.5, 66.1, 62.0, 49.3, 42.5]
  - name: RL
    config: baselines/fip
    reads: {rank1_mean: rank1_by_layer/image, rank1_by_yaw: rank1_by_layer_and_yaw/image}
    published: [70.8, 94.3, 90.5, 89.8, 77.5, 80.0, 63.6, 59.5, 44.6, 38.9]
  - name: MTL+RL
    config: baselines/mtl
    published: [74.8, 93.8, 91.7, 89.6, 80.1, 83.3, 70.4, 63.8, 51.5, 50.2]
  - name: MVP (paper) h1
    config: paper/mvp
    reads: {rank1_mean: rank1_by_layer/h1, rank1_by_yaw: rank1_by_layer_and_yaw/h1}
    published: [61.5, 92.5, 85.4, 84.9, 64.3, 67.0, 51.6, 45.4, 35.1, 28.3]
  - name: MVP (paper) h2
    config: paper/mvp
    published: [79.3, 95.7, 93.3, 92.2, 83.4, 83.9, 75.2, 70.6, 60.2, 60.0]
  - name: MVP (paper) h3
    config: paper/mvp
    reads: {rank1_mean: rank1_by_layer/h3, rank1_by_yaw: rank1_by_layer_and_yaw/h3}
    published: [72.6, 91.0, 86.7, 84.1, 74.6, 74.2, 68.5, 63.8, 55.7, 56.0]
  - name: MVP (paper) h4
    config: paper/mvp
    reads: {rank1_mean: rank1_by_layer/h4, rank1_by_yaw: rank1_by_layer_and_yaw/h4}
    published: [62.3, 83.4, 77.3, 73.1, 62.0, 63.9, 57.3, 53.2, 44.4, 46.9]
  - name: MVP (ours) h1
    config: mvp
    reads: {rank1_mean: rank1_by_layer/h1, rank1_by_yaw: rank1_by_layer_and_yaw/h1}
  - name: MVP (ours) h2
    config: mvp
claims:
  - {text: MVP's h2 beats raw pixels, metric: rank1_mean, rising: [Raw pixels, MVP (paper) h2]}
  - {text: MVP's h2 beats landmark LBP, metric: rank1_mean, rising: [Landmark LBP, MVP (paper) h2]}
  - {text: MVP's h2 beats CNN, metric: rank1_mean, rising: [CNN, MVP (paper) h2]}
  - {text: MVP's h2 beats FIP, metric: rank1_mean, rising: [FIP, MVP (paper) h2]}
  - {text: MVP's h2 beats RL, metric: rank1_mean, rising: [RL, MVP (paper) h2]}
  - {text: MVP's h2 beats MTL+RL, metric: rank1_mean, rising: [MTL+RL, MVP (paper) h2]}
  - text: "The layers rank h2, h3, h1, h4"
    metric: rank1_mean
    rising: [MVP (paper) h4, MVP (paper) h1, MVP (paper) h3, MVP (paper) h2]
figures: ["view_figures:by_view", "view_figures:spectrum"]
