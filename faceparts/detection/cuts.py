"""Measures the change between video frames, so that the tracker can detect a cut."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageFilter

from faceparts.geometry import Box

_THUMBNAIL_SIZE = 16
_FACE_SIZE = 32  # patch pixels across the height of a face's box
_MAX_SHIFT = 3  # patch pixels of box jitter that `compute_appearance_distance` compensates
_OVERSAMPLING = 3  # point samples per output pixel and axis; cheaper than filtering a whole frame
_CONTRAST_FLOOR = 2.0  # in 8-bit levels; keeps normalization from amplifying a flat patch's noise
_MIN_PIXEL_CHANGE, _MIN_HISTOGRAM_CHANGE = 20, 12  # in 8-bit levels
_MIN_STRUCTURE_CHANGE = 0.5


def make_thumbnail(image: Image.Image) -> np.ndarray:
    """Returns a [3, 16, 16] float32 thumbnail of an RGB frame."""
    samples = image.resize((_OVERSAMPLING * _THUMBNAIL_SIZE,) * 2, Image.Resampling.NEAREST)
    return np.asarray(samples.reduce(_OVERSAMPLING), np.float32).transpose(2, 0, 1)


def is_scene_cut(previous: np.ndarray, current: np.ndarray) -> bool:
    """Returns whether the thumbnails of two consecutive frames show different scenes.

    Three conditions must hold. Most pixels change, which excludes a moving object. The colour
    histogram changes, which excludes a pan. The normalized image changes, which excludes a flash.
    """
    if np.median(np.abs(current - previous).max(0)) < _MIN_PIXEL_CHANGE:
        return False
    quantile_change = np.sort(current.reshape(3, -1)) - np.sort(previous.reshape(3, -1))
    return bool(
        np.abs(quantile_change).mean(1).max() > _MIN_HISTOGRAM_CHANGE
        and np.abs(_normalize(current) - _normalize(previous)).mean() > _MIN_STRUCTURE_CHANGE
    )


def extract_face_patch(image: Image.Image, box: Box) -> np.ndarray:
    """Returns a blurred [3, 38, 38] uint8 patch around `box`, with the frame's edge replicated."""
    size = _FACE_SIZE + 2 * _MAX_SHIFT
    side = box.height * size / _FACE_SIZE
    left, top = box.x + (box.width - side) / 2, box.y + (box.height - side) / 2
    samples = image.transform(
        (_OVERSAMPLING * size,) * 2, Image.Transform.EXTENT, (left, top, left + side, top + side)
    )
    patch = samples.reduce(_OVERSAMPLING).filter(ImageFilter.BoxBlur(1))
    # The blur spreads the black outside the frame over two more pixels.
    rows, columns = (
        np.clip(np.arange(size), 2 - start * size / side, (limit - start) * size / side - 3)
        .clip(0, size - 1)
        .astype(int)
        for start, limit in ((top, image.height), (left, image.width))
    )
    return np.asarray(patch).transpose(2, 0, 1)[:, rows[:, None], columns]


def compute_appearance_distance(reference: np.ndarray, patch: np.ndarray) -> float:
    """Returns the mean absolute difference of two normalized face patches at their best alignment.

    Only the most similar half counts (left, right, top or bottom), since an occlusion leaves one
    half unchanged and a cut does not. The result is about 0.1 between consecutive frames of one
    face, 0.25 after a head turn of 15 degrees, and 0.2 to 1.2 between two people.
    """
    centre = reference[None, :, _MAX_SHIFT:-_MAX_SHIFT:2, _MAX_SHIFT:-_MAX_SHIFT:2]
    windows = sliding_window_view(patch, (3, _FACE_SIZE, _FACE_SIZE))[..., ::2, ::2]
    faces = np.concatenate([centre, windows.reshape(-1, *centre.shape[1:])], dtype=np.float32)
    halves = _normalize(np.stack([*np.split(faces, 2, 2), *np.split(faces.swapaxes(2, 3), 2, 2)]))
    return float(np.abs(halves[:, 1:] - halves[:, :1]).mean((2, 3, 4)).min())


def _normalize(images: np.ndarray) -> np.ndarray:
    """Removes the brightness and contrast of [..., 3, H, W] images."""
    centred = images - images.mean((-3, -2, -1), keepdims=True)
    contrast: np.ndarray = np.abs(centred).mean((-3, -2, -1), keepdims=True)
    return centred / (contrast + _CONTRAST_FLOOR)
