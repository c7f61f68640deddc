"""Reads the frozen capsules inside a checkpoint of the dense subparts."""

from faceparts.io.checkpoints import KEY, NETWORK, Checkpoint
from faceparts.methods.hpcapsule.extensions.dense.settings import parse_capsule_settings

DENSE_METHOD = "hpcapsule_dense"
_CAPSULE_PREFIX = f"{NETWORK}capsules."


def extract_capsules(checkpoint: Checkpoint) -> Checkpoint:
    """Returns the HP-Capsule checkpoint inside a dense one. Any other is returned unchanged."""
    record = checkpoint[KEY]
    if record["method"] != DENSE_METHOD:
        return checkpoint
    settings = vars(parse_capsule_settings(record["model"]["capsule_settings"]))
    weights = {
        NETWORK + key.removeprefix(_CAPSULE_PREFIX): value
        for key, value in checkpoint["state_dict"].items()
        if key.startswith(_CAPSULE_PREFIX)
    }
    capsule_record = {
        "method": "hpcapsule",
        "model": settings,
        "data": record["data"] | {"image_size": settings["image_size"]},
    }
    return {KEY: record | capsule_record, "state_dict": weights}
