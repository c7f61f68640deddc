title: "Multi-View Perceptron, Fig. 5: view estimation"
about: Mean absolute error in degrees, under the neutral light. Lower is better.
published_dataset: Multi-PIE
# The paper's first setting. It has a twentieth of the images, so the convolutional methods need less training.
set: {data.widest_yaw: 45, data.lights: neutral, trainer.max_epochs: 4}
columns:
  yaw_mae: Mean
  yaw_mae_by_yaw/-45: "-45°"
  yaw_mae_by_yaw/-30: "-30°"
  yaw_mae_by_yaw/-15: "-15°"
  yaw_mae_by_yaw/0: "0°"
  yaw_mae_by_yaw/15: "+15°"
  yaw_mae_by_yaw/30: "+30°"
  yaw_mae_by_yaw/45: "+45°"
rows:
  - name: "Control: one yaw for all"
    config: mvp
    control: constant_yaw
  - name: PCA + LR
    config: baselines/pixels
    published: [9.79]
  - name: PCA + SVR
    config: baselines/svr
    published: [5.45]
  - name: MVP (paper)
    config: paper/mvp
    set: {trainer.max_epochs: 36}
    published: [5.03]
  - name: MVP (ours)
    config: mvp
claims:
  - {text: MVP estimates yaw better than SVR, metric: yaw_mae, rising: [MVP (paper), PCA + SVR]}
figures: ["view_figures:by_view"]
