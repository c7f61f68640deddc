"""Converts between boxes and the networks' regression outputs.

A box is a row of centre x, centre y, width and height in pixels, measured from the image's corner,
and the head's clockwise roll in radians. Width and height are those of the face rotated upright.

Training uses tensors and the search uses NumPy arrays. A function of `Array` accepts either.
"""

import math
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

ANCHOR_ASPECT_RATIO = 0.78  # width / height of a typical box
ROLL_BIN_COUNT = 12  # bin k is centred on a roll of k / 12 of a turn
_ROLL_BIN_WIDTH = math.tau / ROLL_BIN_COUNT

Array = TypeVar("Array", np.ndarray, Tensor)


def _get_namespace(array: np.ndarray | Tensor) -> Any:
    return torch if isinstance(array, Tensor) else np


def encode_box_deltas(boxes: Tensor, targets: Tensor) -> Tensor:
    """Returns the regression targets that move [N, 5] `boxes` onto `targets`.

    Returns:
        [N, 5] deltas in the frame of each box's patch: the x and y offsets in box heights, the log
        aspect ratio relative to the anchor's, the log scale, and the roll.
    """
    right, down = ((targets[:, :2] - boxes[:, :2]) / boxes[:, 3:4]).T
    aspect_ratio = targets[:, 2] / targets[:, 3] / ANCHOR_ASPECT_RATIO
    scale, roll = targets[:, 3] / boxes[:, 3], targets[:, 4] - boxes[:, 4]
    offset = _rotate_vectors(right, down, -boxes[:, 4])
    return torch.stack([*offset, aspect_ratio.log(), scale.log(), roll], 1)


def apply_box_deltas(boxes: Array, deltas: Array) -> Array:
    """Inverts `encode_box_deltas`, and limits each box's width to its height."""
    xp = _get_namespace(boxes)
    x, y, _, height, roll = boxes.T
    right, down = _rotate_vectors(deltas[:, 0], deltas[:, 1], roll)
    new_height = height * xp.exp(deltas[:, 3].clip(-1, 1))
    new_width = new_height * (ANCHOR_ASPECT_RATIO * xp.exp(deltas[:, 2])).clip(max=1)
    columns = [x + right * height, y + down * height, new_width, new_height, roll + deltas[:, 4]]
    moved: Array = xp.stack(columns, 1)
    return moved


def _rotate_vectors(x: Array, y: Array, roll: Array) -> tuple[Array, Array]:
    """Rotates vectors by `roll` radians, clockwise in image coordinates."""
    xp = _get_namespace(roll)
    cos, sin = xp.cos(roll), xp.sin(roll)
    return cos * x - sin * y, sin * x + cos * y


def compute_roll_distances(rolls: Array) -> Array:
    """Returns the [N, 12] signed angles from [N] rolls to the centres of the roll bins."""
    centres = _get_namespace(rolls).arange(ROLL_BIN_COUNT, dtype=rolls.dtype) * _ROLL_BIN_WIDTH
    distances: Array = (centres - rolls[:, None] + math.pi) % math.tau - math.pi
    return distances


def decode_oriented_boxes(boxes: Array, outputs: Array) -> Array:
    """Applies the orientation network's [N, 16] `outputs` to its [N, 5] input `boxes`."""
    xp, logits = _get_namespace(boxes), outputs[:, 4:]
    mode = xp.asarray(logits.argmax(1), dtype=logits.dtype) * _ROLL_BIN_WIDTH
    distances = compute_roll_distances(mode)
    # Only the mode's neighbours are averaged: an ambiguous face has a second, opposite mode.
    is_neighbour = abs(distances) < 1.5 * _ROLL_BIN_WIDTH
    weights = xp.exp(logits - xp.amax(logits, 1)[:, None]) * is_neighbour
    roll = mode + (weights * distances).sum(1) / weights.sum(1)
    deltas = xp.column_stack([outputs[:, 1:3], xp.zeros_like(roll), outputs[:, 3], roll])
    return apply_box_deltas(boxes, deltas)


def create_quarter_turns(boxes: np.ndarray) -> np.ndarray:
    """Returns [4 * N, 5]: each of [N, 5] boxes, rotated by 0, 90, 180 and 270 degrees."""
    turned = boxes.repeat(4, 0)
    turned[:, 4] += np.arange(len(turned)) % 4 * (math.pi / 2)
    return turned


def compute_sigmoid(logits: np.ndarray) -> np.ndarray:
    """Returns the logistic function of `logits`. Importing SciPy's would slow the first `predict`."""
    scores: np.ndarray = np.exp(-np.logaddexp(0, -logits))
    return scores
