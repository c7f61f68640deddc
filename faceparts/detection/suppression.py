"""Non-maximum suppression by centre distance.

Suppression by IoU would keep an eye's box inside its face's, since their IoU is small.
"""

import math

import numpy as np

MIN_FACE_DISTANCE = 0.42  # between two faces' centres, in heights of the larger

_MAX_BOX_COUNT = 2000


def select_maxima(
    boxes: np.ndarray,
    scores: np.ndarray,
    min_score: float,
    min_distance: float,
    max_size_ratio: float = math.inf,
) -> np.ndarray:
    """Returns the indices of the boxes that no box of a higher priority suppresses.

    Args:
        boxes: [N, 5].
        scores: [N] in [0, 1].
        min_score: Boxes that score no higher are dropped.
        min_distance: A box suppresses those whose centres are closer, in heights of the larger.
        max_size_ratio: Boxes whose heights differ by a larger factor do not suppress each other.
    """
    indices = np.flatnonzero(scores > min_score)
    odds = 1 / (1 / scores[indices] - 1).clip(min=1e-6)
    priority = odds * boxes[indices, 3]  # a face outranks an ear with a similar score
    indices = indices[np.argsort(-priority, kind="stable")[:_MAX_BOX_COUNT]]
    boxes = boxes[indices]
    is_not_much_larger = boxes[:, 3:4] < max_size_ratio * boxes[:, 3]
    overlaps = find_overlaps(boxes, boxes, min_distance) & is_not_much_larger & is_not_much_larger.T
    selected: list[int] = []
    for index in range(len(indices)):
        if not overlaps[index, selected].any():
            selected.append(index)
    return indices[selected]


def find_overlaps(
    boxes: np.ndarray, others: np.ndarray, min_distance: float = MIN_FACE_DISTANCE
) -> np.ndarray:
    """Returns [N, M] booleans: whether two centres are within `min_distance` of the larger height."""
    x, y, _, height, _ = others.T
    distance = np.hypot(boxes[:, :1] - x, boxes[:, 1:2] - y)
    overlaps: np.ndarray = distance < min_distance * np.maximum(boxes[:, 3:4], height)
    return overlaps


def is_covered(boxes: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Returns whether each of [N, 5] `boxes` shows one of the [F, 5] `faces`, or a part of one."""
    x, y, _, height, _ = faces.T
    is_near = np.hypot(boxes[:, :1] - x, boxes[:, 1:2] - y) < MIN_FACE_DISTANCE * height
    covered: np.ndarray = (is_near & (boxes[:, 3:4] < 2 * height)).any(1)
    return covered
