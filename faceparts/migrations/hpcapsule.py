"""Converts HP-Capsule's weights and training state from formats 1 and 2 to format 3."""

from typing import Any

import torch
from torch import Tensor

from faceparts.nn import kmeans

# A key that equals an old name, or starts with one that ends in a dot, takes the new name.
_RENAMED_KEYS = {
    "network.sheets.": "network.decoder.bank.",
    "network.encoder.home": "network.encoder.anchors",
    "network.encoder.start": "network.encoder.readout_bias",
    "network.encoder.rest": "network.aligner.mean_positions",
    "network.parser.embed_sheets.": "network.parser.embed_template.",
    "network.parser.embed_number": "network.parser.subpart_embedding",
    "network.members": "network.grouping.assignment",
    "network.detail": "network.grouping.subpart_weights",
    "network.shapes": "network.grouping.carried_masks",
    "network.capsules.outlines": "network.grouping.canonical_masks",
    "network.capsules.centres": "network.grouping.centres",
    "network.capsules.frames": "network.grouping.mean_frames",
    "network.capsules.usual": "network.grouping.mean_overlap",
    "network.outline.": "network.grouping.foreground.network.",
    "network.point_weights": "network.keypoints.weights",
    "feature_term.": "objective.extra_losses.feature.",
}
_RENAMED_SCHEDULE_STATE = {
    "pretrained": "pretrained",
    "_levelled_at": "converged_step",
    "_best": "best_loss",
    "_idle_epochs": "stalled_epochs",
}
_POINT_COUNT = 10


def migrate_weights(stored: dict[str, Tensor], settings: dict[str, Any]) -> dict[str, Tensor]:
    weights = {_rename_key(key): value for key, value in stored.items()}
    anchors = weights.get("network.encoder.anchors")
    if anchors is not None and "network.keypoints.weights" not in weights:
        # Format 1 has no mean positions and no keypoints, so its anchors stand in.
        weights["network.aligner.mean_positions"] = anchors
        weights["network.keypoints.weights"] = kmeans.cluster_trajectories(
            anchors[None], _POINT_COUNT
        )
    if settings.get("grouping") == "position":  # for which they were all 1
        weights.pop("network.grouping.subpart_weights", None)
    if settings.get("grouping") in ("position", "detail"):  # which stored it, but never ran it
        return {
            k: v for k, v in weights.items() if not k.startswith("network.grouping.foreground.")
        }
    if settings.get("foreground") == "outline":
        weights["network.grouping.foreground.enabled"] = torch.tensor(True)
    return weights


def _rename_key(key: str) -> str:
    for old, new in _RENAMED_KEYS.items():
        if key == old or (old.endswith(".") and key.startswith(old)):
            return new + key.removeprefix(old)
    return key


def migrate_training_state(checkpoint: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """Returns the entries of Lightning's that changed. An export has none of them."""
    entries: dict[str, Any] = {}
    if (schedule := checkpoint.get("callbacks", {}).get("Schedule")) is not None:
        others = {k: v for k, v in checkpoint["callbacks"].items() if k != "Schedule"}
        renamed = {new: schedule[old] for old, new in _RENAMED_SCHEDULE_STATE.items()}
        entries["callbacks"] = others | {"TwoStageSchedule": renamed}
    if checkpoint.get("optimizer_states") and settings["visibility_pace"] == 1:
        entries |= _split_template_group(checkpoint)
    return entries


def _split_template_group(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Templates and visibility maps shared the second parameter group if their rates were equal."""
    optimizer, schedulers = checkpoint["optimizer_states"][0], checkpoint["lr_schedulers"]
    groups = optimizer["param_groups"]
    if len(groups) < 2 or len(groups[1]["params"]) != 2:  # a subclass's own optimizer
        return {}
    split = [groups[1] | {"params": [index]} for index in groups[1]["params"]]

    def repeat_second(values: Any) -> Any:
        is_per_group = isinstance(values, list) and len(values) == len(groups)
        return [*values[:2], *values[1:]] if is_per_group else values

    return {
        "optimizer_states": [optimizer | {"param_groups": [groups[0], *split, *groups[2:]]}],
        "lr_schedulers": [{k: repeat_second(v) for k, v in state.items()} for state in schedulers],
    }
