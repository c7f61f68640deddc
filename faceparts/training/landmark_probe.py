"""Stores the landmark probe that `test` fitted: beside a checkpoint, or in an export's record."""

import json
import logging
import os
from pathlib import Path
from typing import Any

import torch

from faceparts.errors import UserError
from faceparts.evaluation.linear_probe import LinearProbe
from faceparts.io.checkpoints import KEY, Checkpoint, compute_weights_digest
from faceparts.io.files import write_text
from faceparts.training import checkpoints

_RECORD_KEY = "landmark_probe"
_FORMAT = 1

log = logging.getLogger(__name__)


def _get_sidecar_path(checkpoint_path: Path) -> Path:
    return checkpoint_path.resolve().with_suffix(".probe.json")


def _read_entry(checkpoint_path: Path, checkpoint: Checkpoint) -> dict[str, Any] | None:
    """Returns the sidecar file's probe, or else the record's, if it was fitted to these weights."""
    sidecar_path = _get_sidecar_path(checkpoint_path)
    try:
        sidecar_entry = json.loads(sidecar_path.read_text()) if sidecar_path.exists() else None
        for entry in filter(None, (sidecar_entry, checkpoint[KEY].get(_RECORD_KEY))):
            if entry["format"] > _FORMAT:
                raise UserError(
                    f"The landmark probe of {checkpoint_path} is too new. Upgrade faceparts."
                )
            if entry["checkpoint"] == compute_weights_digest(checkpoint):
                _build_probe(entry)(torch.zeros(1, len(entry["mean"])))  # checks the shapes
                return dict(entry)
    except (ValueError, KeyError, TypeError, RuntimeError):
        raise UserError(
            f"The landmark probe of {checkpoint_path} is damaged. Delete {sidecar_path}, and run "
            "`test` again."
        ) from None
    return None


def _build_probe(entry: dict[str, Any]) -> LinearProbe:
    return LinearProbe(
        *(torch.tensor(entry[name], dtype=torch.float64) for name in LinearProbe._fields)
    )


def load_probe(checkpoint_path: Path, checkpoint: Checkpoint) -> LinearProbe | None:
    """Returns the probe that was fitted to the checkpoint's weights, if there is one."""
    return _build_probe(entry) if (entry := _read_entry(checkpoint_path, checkpoint)) else None


def embed_probe(checkpoint_path: Path, checkpoint: Checkpoint, exported: Checkpoint) -> Checkpoint:
    """Returns `exported`, which is `checkpoint` or a rounded copy, with the probe in its record."""
    entry = _read_entry(checkpoint_path, checkpoint)
    entry = entry and entry | {"checkpoint": compute_weights_digest(exported)}
    return exported | {KEY: exported[KEY] | {_RECORD_KEY: entry}}


def save_probe(
    probe: LinearProbe, checkpoint_path: Path, checkpoint: Checkpoint, dataset: str, overwrite: bool
) -> None:
    """Writes the probe beside the checkpoint, unless that is shipped or in a read-only directory.

    Args:
        probe: The fitted probe.
        checkpoint_path: The checkpoint's file.
        checkpoint: Its contents.
        dataset: The name of the data set that the probe was fitted on.
        overwrite: Whether to replace an existing probe. Only a test on the run's own data and
            settings should, so that other tests do not move the landmarks that `predict` gives.
    """
    sidecar_path = _get_sidecar_path(checkpoint_path)
    directory = sidecar_path.parent
    if directory == checkpoints.SHIPPED.parent.resolve() or not os.access(directory, os.W_OK):
        return
    if (existing := _read_entry(checkpoint_path, checkpoint)) and not overwrite:
        log.info("`predict` keeps the landmark probe that was fitted on %s.", existing["dataset"])
        return
    entry = {
        "format": _FORMAT,
        "checkpoint": compute_weights_digest(checkpoint),
        "dataset": dataset,
        **{name: values.tolist() for name, values in probe._asdict().items()},
    }
    write_text(sidecar_path, json.dumps(entry) + "\n")
    log.info("`predict` and `export` will use this test's landmark probe: %s", sidecar_path)
