title: "Multi-View Perceptron, Fig. 6: views never trained on"
about: Each view is drawn from the person's frontal image. The error is the root mean square difference from the middle of the true image, in percent of its standard deviation. Lower is better.
published_dataset: Multi-PIE
set: {data.held_out_yaws: [15, 45], model.view: continuous}
columns:
  synthesis_error_by_yaw/-60: "-60°, trained"
  synthesis_error_by_yaw/-45: "-45°"
  synthesis_error_by_yaw/-30: "-30°, trained"
  synthesis_error_by_yaw/-15: "-15°"
  synthesis_error_by_yaw/15: "+15°"
  synthesis_error_by_yaw/30: "+30°, trained"
  synthesis_error_by_yaw/45: "+45°"
  synthesis_error_by_yaw/60: "+60°, trained"
rows:
  - name: "Control: the input"
    config: mvp
    control: input_image
  - name: Nearest trained view (paper)
    config: paper/mvp
    control: nearest_trained_view
  - name: MVP (paper)
    config: paper/mvp
  - name: Nearest trained view (ours)
    config: mvp
    control: nearest_trained_view
  - name: MVP (ours)
    config: mvp
claims:
  - text: With the paper's recipe, the view at 15 degrees is closer to the truth than the nearest trained view is
    metric: synthesis_error_by_yaw/15
    rising: [MVP (paper), Nearest trained view (paper)]
  - text: With the paper's recipe, the view at 45 degrees is closer to the truth than the nearest trained view is
    metric: synthesis_error_by_yaw/45
    rising: [MVP (paper), Nearest trained view (paper)]
figures: ["view_figures:unseen_views"]
