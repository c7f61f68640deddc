"""Converts the baselines' weights from formats 1 and 2 to format 3."""

from typing import Any

import torch
from torch import Tensor

from faceparts.migrations.backbones import add_preprocessing

_RENAMED_KEYS = {
    "network.rest": "network.mean_centroids",
    "network.trunk.places": "network.trunk.pooling_weights",
    "noise.mean": "image_likelihood.mean",
    "noise.variance": "image_likelihood.variance",
}


def migrate_weights(stored: dict[str, Tensor], settings: dict[str, Any]) -> dict[str, Tensor]:
    weights = {_RENAMED_KEYS.get(key, key): value for key, value in stored.items()}
    if "parts" in settings:  # format 1 has no mean centroids, and zeros disable the alignment
        weights.setdefault("network.mean_centroids", torch.zeros(settings["parts"], 2))
    weights = add_preprocessing(weights, "network.trunk.backbone", settings["image_size"])
    input_size = settings.get("input_size", max(settings["image_size"], 64))  # SCOPS has no setting
    for prefix in ("network.backbone", "frozen"):
        weights = add_preprocessing(weights, prefix, input_size)
    return weights


def migrate_training_state(checkpoint: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """Returns no entries: the parameters kept their order, so the optimizer's state still fits."""
    return {}
