"""Converts a checkpoint of any earlier format to the current one.

| Format | Change |
| --- | --- |
| 2 | The record knows the training photos by their content, and names a user's subclass. |
| 3 | State-dict keys follow the components that the networks are built from. |
"""

import hashlib
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from faceparts.migrations import baselines, hpcapsule, mvp
from faceparts.migrations.callback_states import rename_callback_states
from faceparts.migrations.settings import migrate_settings

FORMAT = 3
KEY = "faceparts"  # of our record, among Lightning's entries
NETWORK = "network."  # the prefix of the weights that a built-in method predicts with

# For each method whose state changed in format 3, the module that converts it.
_STATE_MIGRATIONS: dict[str, Any] = {
    "hpcapsule": hpcapsule,
    "mvp": mvp,
    "convnet": baselines,
    "factors": baselines,
    "scops": baselines,
}
# The second is where Lightning's WeightAveraging keeps the weights that are not averaged.
_WEIGHT_ENTRIES = ("state_dict", "current_model_state")


def migrate_checkpoint(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Returns the checkpoint in the current format, and leaves the argument unchanged."""
    stored_format, record = checkpoint[KEY]["format"], migrate_record(checkpoint[KEY])
    result = rename_callback_states(checkpoint) | {KEY: record}
    if stored_format >= 3 or (migration := _STATE_MIGRATIONS.get(record["method"])) is None:
        return result
    for entry in _WEIGHT_ENTRIES:
        if entry in checkpoint:
            result[entry] = migration.migrate_weights(checkpoint[entry], record["model"])
    result |= migration.migrate_training_state(result, record["model"])
    # Probe files and results name the weights by their digest, which depends on the keys.
    digests = [hash_network_weights(c["state_dict"]) for c in (result, checkpoint)]
    result[KEY] = record | {"digest_alias": digests}
    return result


def migrate_record(record: dict[str, Any]) -> dict[str, Any]:
    """Returns a checkpoint's `faceparts` entry in the current format."""
    if record["format"] == 1:  # it knew its training people by their names alone
        source = {key: record["data"].get(key) for key in ("dataset", "subset", "root")}
        added: dict[str, Any] = {
            "split": record.get("split"),
            "class": None,
            "own_settings": {},
            "data_hash": None,
            "trained_on": [source | {"people": record["people"]}] if "people" in record else [],
        }
        record = {key: value for key, value in record.items() if key != "people"} | added
    if record["model"].get("backend") in ("numba", "triton"):  # each runs on one kind of device
        record = record | {"model": record["model"] | {"backend": "auto"}}
    return migrate_settings(record | {"format": FORMAT}, record["method"])


def hash_network_weights(state_dict: Mapping[str, Tensor], prefix: str = NETWORK) -> str:
    """Returns the digest of the tensors whose keys start with `prefix`, as every format computes it."""
    digest = hashlib.sha256()
    for key in sorted(key for key in state_dict if key.startswith(prefix)):
        digest.update(key.removeprefix(prefix).encode() + state_dict[key].cpu().numpy().tobytes())
    return digest.hexdigest()[:12]
