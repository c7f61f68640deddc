# Add `--config configs/wandb.yaml` to upload a run to Weights & Biases.
wandb:
  mode: online
  log_photos: false  # true also uploads previews that show real people
