"""Inference: the loaded model, the `predict` pipeline and model export."""
