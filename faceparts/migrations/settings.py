"""Upgrades the settings that an earlier release stored in a checkpoint or a run's config.

Stored settings are complete, so a missing key is one that was added since. Whoever renames, removes
or adds a setting lists it here: under `data`, or under the method whose model has it.
"""

from typing import Any

from faceparts.migrations.folder_layouts import StoredSplit, format_stored_layout

RENAMED: dict[str, dict[str, str]] = {
    "data": {"turn": "rotation"},
    "hpcapsule_dense": {"rendered_profiles": "rendered_faces"},
    "scops": {"warp_turn": "warp_rotation"},
}
REMOVED: dict[str, tuple[str, ...]] = {"data": ("outline", "sway")}
_ADDED_TO_TRUNKS = {
    "colour": False,
    "backbone": None,
    "pretrained": True,
    "identity_sharpness": 16.0,
    "identity_margin": 0.0,
}
# Each value reproduces the behaviour from before the setting existed, and need not be its default.
ADDED: dict[str, dict[str, Any]] = {
    "hpcapsule": {"decolour": 0.0, "occlude": 0.0, "looks": 1, "points": 10}
    | {"encoder": "anchored", "pixels": "relative", "signed": False, "first_radius": 0.55}
    | {"decision_weight": 0.0, "likeness_weight": 0.0, "visibility_pace": 1.0}
    | {"keep_outlines": False, "optimiser": "adam", "foreground": "subparts", "trunk": None}
    | {"consistency_weight": 0.0, "drift_weight": 200.0, "feature_weight": 0.0}
    | {"backbone": "resnet18.a1_in1k", "pretrained": True, "silhouette_size": 16}
    | {"freeze_batch_norm": False},
    "hpcapsule_dense": {"pretrained_student": False, "occlude": 0.0, "point_weight": 0.0},
    "data": {"fold": 1, "layout": None, "crop_scale": 1.0},
    "mvp": _ADDED_TO_TRUNKS
    | {"matching_weight": 0.0, "image_weight": 1.0, "turned_pairs": 0, "shipped_turner": False}
    | {"dense_input": "contrast", "shipped_frontalizer": False},
    "convnet": _ADDED_TO_TRUNKS,
    "handcrafted": {"colour": False},
    "factors": {"looks": 1, "detailed_share": 0.0},
    "scops": {"looks": 1, "detailed_share": 0.0},
}
_ADDED_TO_PAIRS = {"colour": False, "in_twos": False, "recolour": 0.0}


def migrate_settings(stored: dict[str, Any], method: str) -> dict[str, Any]:
    """Returns a checkpoint's record or a run's config with current `model` and `data` settings."""
    stored = stored | {"data": _add_stored_layout(stored)}
    for section, owner in (("model", method), ("data", "data")):
        if settings := stored[section]:  # a model that trained on a user's DataLoader has no data
            new_names, removed = RENAMED.get(owner, {}), REMOVED.get(owner, ())
            current = {new_names.get(k, k): v for k, v in settings.items() if k not in removed}
            stored[section] = ADDED.get(owner, {}) | current
    if stored["data"] and "colour" in ADDED.get(method, {}):  # a view method
        stored["data"] = _ADDED_TO_PAIRS | stored["data"]
    return stored


def _add_stored_layout(stored: dict[str, Any]) -> dict[str, Any]:
    """Pins a checkpoint that predates `layout` to its split. A run's config has no hashes."""
    data: dict[str, Any] = stored["data"]
    hashes = StoredSplit(stored.get("split") or "", stored.get("data_hash") or "")
    if data.get("dataset") != "folder" or "layout" in data or not any(hashes):
        return data
    return data | {"layout": format_stored_layout(hashes)}
