"""Converts MVP's weights from formats 1 and 2 to format 3."""

from typing import Any

from torch import Tensor

from faceparts.migrations.backbones import add_preprocessing

_DECODER_LAYERS = (
    "identity_to_h3",
    "code_to_h3",
    "to_h4",
    "code_to_h4",
    "to_image",
    "image_to_view",
    "code_to_view",
)
_WARP_DECODER_NAMES = {
    "look": "stem",
    "whole": "global_encoder",
    "angles": "angle_embedding",
    "head": "global_decoder",
    "rows": "row_projection",
    "maps": "map_head",
    "wall": "background_intensity",
    "wall_bias": "background_bias",
}
# Paths within the network. The first one that a key is or lies under applies.
_RENAMED_PATHS = {
    "to_h1.places": "encoder.to_h1.pooling_weights",
    "to_h1": "encoder.to_h1",
    "to_h2": "encoder.to_h2",
    "next_code": "decoder.to_next_code",
    **{name: f"decoder.{name}" for name in _DECODER_LAYERS},
    "codes.trained": "trained_views.mask",
    "codes.between": "trained_views.interpolation",
    "codes.winners": "code_sampler.mean_codes",
    "codes.fixed": "code_sampler.fixed_codes",
    "noise": "image_likelihood",
    "to_yaw": "yaw_estimator.layers",
    **{f"turner.{k}": f"synthesizer.warp_decoder.{v}" for k, v in _WARP_DECODER_NAMES.items()},
}
_RENAMED_DENSE_PATHS = {"to_h1.1": "encoder.to_h1"}  # its first child was an nn.Flatten


def migrate_weights(stored: dict[str, Tensor], settings: dict[str, Any]) -> dict[str, Tensor]:
    paths = (_RENAMED_DENSE_PATHS if settings["encoder"] == "dense" else {}) | _RENAMED_PATHS
    weights = {_rename_key(key, paths): value for key, value in stored.items()}
    return add_preprocessing(weights, "network.encoder.to_h1.backbone", settings["image_size"])


def _rename_key(key: str, paths: dict[str, str]) -> str:
    for old, new in paths.items():
        if f"{key}.".startswith(f"network.{old}."):
            return f"network.{new}" + key.removeprefix(f"network.{old}")
    return key


def migrate_training_state(checkpoint: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """Returns no entries: the parameters kept their order, so the optimizer's state still fits."""
    return {}
