"""Converts a checkpoint for publication: its weights, without training state or private data."""

import logging
from typing import Any

import torch

from faceparts.data import provenance
from faceparts.errors import UserError
from faceparts.io.checkpoints import KEY, NETWORK, Checkpoint
from faceparts.io.plugins import is_import_path
from faceparts.methods import METHODS
from faceparts.training.redaction import contains_path

_SYNTHETIC_DATASET = "rendered"  # shows no real person, so its digests are not private
_IDENTITY_PROTOTYPES = "identity.weight"  # one embedding per training identity

log = logging.getLogger(__name__)


def redact_checkpoint(checkpoint: Checkpoint, keep_digests: bool = False) -> Checkpoint:
    """Returns a checkpoint without optimizer state, paths, names or digests of real photos.

    Args:
        checkpoint: The checkpoint to convert. It is not modified.
        keep_digests: Keeps the training images' digests, which the leak guard of `test` needs.
            Anyone who has a photo can then check whether it was trained on, so this is for public
            data sets only. Digests of people's names are dropped regardless.
    """
    record = checkpoint[KEY]
    is_synthetic = record["data"].get("dataset") == _SYNTHETIC_DATASET
    exported_record = record | _redact_settings(record)
    exported_record |= {
        "trained_on": [
            _redact_training_set(training_set, record, keep_digests)
            for training_set in _drop_repeated_sets(record["trained_on"])
        ],
        # A guessed list of file names, or of images, could be verified against these hashes.
        "split": record["split"] if is_synthetic else None,
        "data_hash": record["data_hash"] if is_synthetic or keep_digests else None,
    }
    if str(record["data"].get("layout")).startswith("stored:"):  # it embeds both hashes
        exported_record["data"]["layout"] = None
    return {KEY: exported_record, "state_dict": _select_weights(checkpoint)}


def _drop_repeated_sets(training_sets: list[Any]) -> list[Any]:
    """Keeps the first of the training sets with one `data_hash`, and so the same photos and splits."""
    unique: dict[Any, Any] = {}
    for index, training_set in enumerate(training_sets):
        unique.setdefault(training_set.get("data_hash") or index, training_set)
    return list(unique.values())


def _select_weights(checkpoint: Checkpoint) -> dict[str, torch.Tensor]:
    # A subclass's `forward` may use any layer of the module, not only the network's.
    prefix = "" if checkpoint[KEY]["class"] else NETWORK
    weights = {
        key: value for key, value in checkpoint["state_dict"].items() if key.startswith(prefix)
    }
    if _has_identity_prototypes(weights, checkpoint[KEY]):
        # A face's embedding could be matched against them. Loading needs only their shape.
        weights[_IDENTITY_PROTOTYPES] = torch.zeros_like(weights[_IDENTITY_PROTOTYPES])
    return weights


def _has_identity_prototypes(weights: dict[str, torch.Tensor], record: dict[str, Any]) -> bool:
    if _IDENTITY_PROTOTYPES not in weights:
        return False
    # A user's own method may give that name to a layer that its `forward` needs.
    person_counts = [len(entry.get("people", ())) for entry in record["trained_on"]]
    has_row_per_person = len(weights[_IDENTITY_PROTOTYPES]) in person_counts
    return record["method"] in ("mvp", "convnet") or has_row_per_person


def _redact_settings(record: dict[str, Any]) -> dict[str, Any]:
    """Returns the record's settings sections without paths.

    A model setting that holds a path is omitted, so that its default applies on loading.
    `redacted_settings` maps its name to an empty value, for a parameter that has no default.
    """
    sections: dict[str, Any] = {"model": {}, "own_settings": {}}
    placeholders = {}
    for section, settings in sections.items():
        for name, value in record[section].items():
            if contains_path(name, value, is_user_defined=section == "own_settings"):
                placeholders[name] = type(value)()
            else:
                settings[name] = value
    if placeholders:
        log.warning(
            "The export omits these settings, which may hold paths: %s.", ", ".join(placeholders)
        )
        sections["redacted_settings"] = record.get("redacted_settings", {}) | placeholders
    sections["data"] = {
        name: None if name != "layout" and contains_path(name, value) else value  # any/person
        for name, value in record["data"].items()
    }
    return sections


def _redact_training_set(training_set: Any, record: dict[str, Any], keep_digests: bool) -> Any:
    if training_set["dataset"] == _SYNTHETIC_DATASET:
        return training_set | {"root": None}
    subset = training_set["subset"]
    redacted = {
        "dataset": training_set["dataset"],
        "subset": None if contains_path("subset", subset) else subset,
        "root": None,
    }
    if keep_digests:
        digests = _add_image_digests(training_set, record)
        redacted |= {k: digests[k] for k in ("images", "signatures", "data_hash") if k in digests}
    return redacted


def _add_image_digests(training_set: Any, record: dict[str, Any]) -> Any:
    """Computes the image digests that format 1 lacks, if its training images still exist."""
    if "images" in training_set or "people" not in training_set:
        return training_set
    # Imported here, since they import Lightning, which an ordinary export does not need.
    from faceparts.data.faces import FacesDataModule
    from faceparts.data.pairs import PairsDataModule

    is_parts_task = METHODS[record["method"]].task == "parts"
    try:
        if is_import_path(record["data"]["dataset"]):
            raise UserError("A checkpoint imports nothing.")
        data = (FacesDataModule if is_parts_task else PairsDataModule)(**record["data"])
        rows = provenance.find_trained_rows(data.crops, data.settings, training_set).nonzero()[0]
        return training_set | provenance.hash_photos(data.crops, rows)
    except UserError as error:
        log.warning("The export has no image digests, since its data are unreadable: %s", error)
        return training_set
