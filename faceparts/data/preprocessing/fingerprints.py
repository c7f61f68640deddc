"""Identifies a photo independently of its path: by a digest of its bytes, and by a thumbnail."""

import hashlib
import os
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter1d

from faceparts.data.records import Record
from faceparts.data.splits import hash_text
from faceparts.io import images

THUMBNAIL_SIZE = 16  # pixels
THUMBNAIL_STD = 25  # every thumbnail is scaled to this standard deviation
_MIN_STD = 1.0  # in grey levels; an image with less contains only rounding noise
_BLUR_AND_HALVE = (
    gaussian_filter1d(np.eye(2 * THUMBNAIL_SIZE), 1, axis=0).reshape(THUMBNAIL_SIZE, 2, -1).mean(1)
)


def compute_fingerprint(
    root: Path, record: Record, with_thumbnail: bool, decoded: images.ReducedImage | None = None
) -> dict[str, np.ndarray]:
    """Computes the fingerprint of a record's files.

    Args:
        root: The directory that the record's paths are relative to.
        record: A record of a photo, not of a rendering.
        with_thumbnail: Whether to include `thumbnail`.
        decoded: The record's photo, if the caller has already decoded it.

    Returns:
        `content` and `mask`, the 63-bit digests of the two files (0 for no mask), and `thumbnail`.
    """
    row = {
        "content": np.array(_hash_file(root, record.file), np.int64),
        "mask": np.array(_hash_file(root, record.mask) if record.mask else 0, np.int64),
    }
    if with_thumbnail:
        row["thumbnail"] = compute_thumbnail(root / record.file, decoded)
    return row


def hash_render_arguments(record: Record) -> int:
    """Hashes a rendered record's arguments, since its pixels vary with the size and the machine."""
    arguments = (getattr(record.render, name, "") for name in ("args", "keywords"))
    return hash_text(record.file + "".join(str(values) for values in arguments if values))


def compute_thumbnail(path: Path, decoded: images.ReducedImage | None = None) -> np.ndarray:
    """Returns a [16, 16] int8 greyscale thumbnail of the upright photo, or zeros for a blank one.

    Its mean and contrast are normalized, and it is blurred to hide resampling and compression.
    """
    image, (width, height), scale = images.load_reduced(path, 8 * THUMBNAIL_SIZE, decoded)
    bounds = (0, 0, min(width * scale, image.width), min(height * scale, image.height))
    reduced = image.convert("L").resize(
        (2 * THUMBNAIL_SIZE,) * 2, Image.Resampling.BILINEAR, bounds
    )
    pixels = _BLUR_AND_HALVE @ np.asarray(reduced) @ _BLUR_AND_HALVE.T
    pixels -= pixels.sum() / pixels.size
    if (std := np.linalg.norm(pixels) / THUMBNAIL_SIZE) < _MIN_STD:
        return np.zeros(pixels.shape, np.int8)
    return (pixels * (THUMBNAIL_STD / std)).round().clip(-127, 127).astype(np.int8)


def _hash_file(root: Path, file: str) -> int:
    with open(os.path.join(root, file), "rb", buffering=0) as stream:
        return int.from_bytes(hashlib.file_digest(stream, "sha256").digest()[:8]) >> 1
