"""Reads and writes the checkpoint file, which docs/runs.md describes.

It holds only tensors and plain values, so opening one runs no code and imports nothing.
"""

import io
import pickle
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor, nn

from faceparts.errors import UserError
from faceparts.io.files import write_atomically
from faceparts.migrations.checkpoints import FORMAT as FORMAT
from faceparts.migrations.checkpoints import KEY as KEY
from faceparts.migrations.checkpoints import NETWORK as NETWORK
from faceparts.migrations.checkpoints import hash_network_weights, migrate_checkpoint

_RECORD_TYPES = {"method": str, "model": dict, "data": dict, "steps": int}

Checkpoint = dict[str, Any]


def is_plain(value: object) -> bool:
    """Returns whether a setting can be stored: a number, a string, None, or a list of them."""
    items = value if isinstance(value, list | tuple) else [value]
    return all(item is None or type(item) in (str, int, float, bool) for item in items)


def convert_scalars(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings that hold NumPy or torch scalars, converted to Python's."""

    def is_scalar(value: object) -> bool:
        return isinstance(value, np.generic | Tensor) and value.ndim == 0

    converted = {}
    for name, value in settings.items():
        if is_scalar(value):
            converted[name] = value.item()
        elif type(value) in (list, tuple) and any(map(is_scalar, value)):
            converted[name] = type(value)(v.item() if is_scalar(v) else v for v in value)
    return converted


def read_checkpoint(path: Path) -> Checkpoint:
    """Reads a checkpoint of any format, and returns it in the current one."""
    with path.open("rb") as stream:
        return read_checkpoint_stream(stream, str(path))


def read_checkpoint_stream(stream: IO[bytes], name: str) -> Checkpoint:
    """As for a path. `name` stands for the stream in error messages."""
    checkpoint = _unpickle_safely(stream, name)
    record = checkpoint.get(KEY) if isinstance(checkpoint, dict) else None
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        raise UserError(
            f"{name} was not made by faceparts. Give a checkpoint from `faceparts fit`."
        )
    if record["format"] > FORMAT:
        raise UserError(
            f"{name} has format {record['format']}, and this version reads up to {FORMAT}. "
            "Upgrade faceparts."
        )
    if not (
        all(isinstance(record.get(entry), cls) for entry, cls in _RECORD_TYPES.items())
        and isinstance(own := record.get("own_settings", {}), dict)
        and all(map(is_plain, [*record["model"].values(), *record["data"].values(), *own.values()]))
        and isinstance(checkpoint.get("state_dict"), dict)
    ):
        raise UserError(f"{name} has settings that faceparts does not have.")
    if record["steps"] < 1:
        raise UserError(f"{name} holds untrained weights. Train some with `faceparts fit`.")
    return migrate_checkpoint(checkpoint)


def _unpickle_safely(stream: IO[bytes], name: str) -> Any:
    try:
        # torch does not verify the archive's checksums.
        if zipfile.ZipFile(stream).testzip():
            raise zipfile.BadZipFile
        stream.seek(0)
        with warnings.catch_warnings(action="ignore"):
            return torch.load(stream, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        cause = "holds more than tensors and plain values, so opening it could run code"
        raise UserError(f"{name} {cause}. It is not a faceparts checkpoint.") from None
    except MemoryError:
        raise
    except Exception:  # a damaged archive can raise any other error
        raise UserError(
            f"{name} is truncated, damaged or not a checkpoint. Copy it again."
        ) from None


def write_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    """Writes the checkpoint atomically."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Through memory, since torch reports a full disk as an error in its zip writer.
    content = io.BytesIO()
    torch.save(checkpoint, content)
    with write_atomically(path) as stream:
        stream.write(content.getbuffer())


def require_builtin_class(record: dict[str, Any]) -> None:
    """Raises UserError for weights that only the user's class predicts correctly with."""
    if record.get("needs_class"):
        name = record["class"] or "YourClass"
        raise UserError(
            f"These weights need the forward or the layers of {name}, and a checkpoint imports "
            f"nothing. If you trust it, add --method {name}, or in Python method={name}."
        )


def _get_prediction_prefix(checkpoint: Checkpoint) -> str:
    """A user's method may predict with any weights of its module."""
    return "" if checkpoint[KEY]["method"].startswith("custom_") else NETWORK


def extract_network_weights(checkpoint: Checkpoint) -> dict[str, Tensor]:
    """Returns the state dict of a built-in method's network, or of the whole of a user's method."""
    prefix, weights = _get_prediction_prefix(checkpoint), checkpoint["state_dict"].items()
    return {key.removeprefix(prefix): value for key, value in weights if key.startswith(prefix)}


def compute_weights_digest(checkpoint: Checkpoint) -> str:
    """Returns a digest that a copy, an export or a migration of the checkpoint shares."""
    digest = hash_network_weights(checkpoint["state_dict"], _get_prediction_prefix(checkpoint))
    migrated_digest, stored_digest = checkpoint[KEY].get("digest_alias", (None, None))
    return str(stored_digest) if digest == migrated_digest else digest


def load_weights(module: nn.Module, weights: dict[str, Tensor], strict: bool = True) -> None:
    """Loads `weights` into `module`, or raises UserError with the first key that does not fit.

    An empty tensor in `module` is a placeholder, which its layer resizes as it loads.
    """
    mismatches = [
        f"{key} is {list(weights[key].shape)}, and the model's is {list(tensor.shape)}"
        for key, tensor in module.state_dict().items()
        if key in weights and tensor.numel() and weights[key].shape != tensor.shape
    ]
    if not mismatches:
        missing_keys, unexpected_keys = module.load_state_dict(weights, strict=False)
        if strict:
            mismatches += [f"{key} is missing" for key in missing_keys]
            mismatches += [f"the model has no {key}" for key in unexpected_keys]
    if mismatches:
        raise UserError(
            f"The checkpoint's weights do not fit these model settings: {mismatches[0]}."
        )
