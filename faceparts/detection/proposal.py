"""The cascade's first two stages, which propose and orient boxes on all pyramid levels at once."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from faceparts.detection import box_coding, network
from faceparts.detection.pretrained import convert_pixels, load_detector
from faceparts.detection.pyramid import Pyramid
from faceparts.detection.refinement import ScoredBoxes
from faceparts.detection.suppression import find_overlaps, select_maxima
from faceparts.nn.precision import has_fast_bf16

_ALIGNMENT = 2 * network.STRIDE  # the proposal network's input sides are multiples of it
_LEVEL_GAP = 12  # black pixels between the levels of an atlas
_MIN_BF16_PIXELS = 100_000  # below this, bf16 barely speeds up the proposal network
_MAX_PROPOSAL_COUNT = 4000
_MIN_UPRIGHT_PROBABILITY = 0.01  # from it, a rolled box is also tried upright
_MAX_UPRIGHT_ROLL = math.radians(40)
_IS_UPRIGHT_BIN = np.abs(box_coding.compute_roll_distances(np.zeros(1))[0]) < _MAX_UPRIGHT_ROLL


class Thresholds(NamedTuple):
    """The scores that a box must exceed in the two stages."""

    proposal: float
    orientation: float


STRICT_THRESHOLDS = Thresholds(0.4, 0.4)
STANDARD_THRESHOLDS = Thresholds(0.12, 0.2)
LENIENT_THRESHOLDS = Thresholds(0.02, 0.1)


def _align_extent(extent: int) -> int:
    return -(-extent // _ALIGNMENT) * _ALIGNMENT


def _pack_atlas(pyramid: Pyramid) -> tuple[np.ndarray, np.ndarray]:
    """Packs the levels into one image, since a small level's cost is mostly per-call overhead.

    The second level is right of the first, and the others form a row below the second.

    Returns:
        The [1, H, W, 3] uint8 atlas, and a row of left, top, right, bottom and downscale factor
        for each level.
    """
    rows, left, top = [], 0, 0
    for index, (factor, level) in enumerate(pyramid.levels.items()):
        rows.append([left, top, left + level.width, top + level.height, factor])
        if index == 1:
            top += level.height + _LEVEL_GAP
        else:
            left += level.width + _LEVEL_GAP
    _, _, width, height, _ = np.max(rows, 0).tolist()
    atlas = np.zeros((1, _align_extent(height), _align_extent(width), 3), np.uint8)
    for (left, top, right, bottom, _), level in zip(rows, pyramid.levels.values(), strict=True):
        atlas[0, top:bottom, left:right] = np.asarray(level)
    return atlas, np.array(rows, np.float32)


def _map_to_photo(boxes: np.ndarray, layout: np.ndarray) -> np.ndarray:
    """Converts [N, 5] boxes from atlas pixels to photo pixels, by their nearest level."""
    centres = boxes[:, None, :2]
    overhang = np.maximum(layout[:, :2] - centres, centres - layout[:, 2:4]).max(2)
    level, mapped = layout[overhang.argmin(1)], boxes.copy()
    mapped[:, :2] -= level[:, :2]
    mapped[:, :4] *= level[:, 4:]
    return mapped


def _find_peaks(proposer: nn.Module, atlas: Tensor, min_score: float) -> np.ndarray:
    """Returns the [N, 5] boxes, in atlas pixels, of the local maxima of the face probability."""
    # Low precision suffices, since the later stages correct each proposal in float32.
    if atlas[0, 0].numel() > _MIN_BF16_PIXELS and has_fast_bf16(atlas.device):
        with torch.autocast(atlas.device.type, torch.bfloat16):
            cells = proposer(atlas.bfloat16())
    else:
        cells = proposer(atlas)
    scores = network.compute_peak_scores(cells).cpu().numpy().ravel()
    indices = np.flatnonzero(scores > min_score)
    indices = indices[np.argsort(-scores[indices], kind="stable")[:_MAX_PROPOSAL_COUNT]]
    boxes: np.ndarray = network.decode_cell_boxes(cells).cpu().numpy().reshape(-1, 5)[indices]
    return boxes


def propose_boxes(
    pyramid: Pyramid, device: torch.device, thresholds: Thresholds, known_faces: np.ndarray
) -> ScoredBoxes:
    """Returns oriented boxes in photo pixels, and their scores.

    An upright alternative to a rolled box has a score of 0. No box overlaps one of the [F, 5]
    `known_faces`.
    """
    no_boxes = np.empty((0, 5), np.float32), np.empty(0, np.float32)
    if not pyramid.levels:
        return no_boxes
    detector, (pixels, layout) = load_detector(device), _pack_atlas(pyramid)
    atlas = convert_pixels(pixels, device)
    atlas_boxes = _find_peaks(detector.proposer, atlas, thresholds.proposal)
    boxes = _map_to_photo(atlas_boxes, layout)
    if not (is_new := ~find_overlaps(boxes, known_faces).any(1)).any():
        return no_boxes
    patch_boxes = torch.from_numpy(atlas_boxes[None, is_new]).to(device)
    patches = network.sample_patches(atlas, patch_boxes, network.ORIENTATION_PATCH_SIZE)
    outputs = detector.orienter(patches).cpu().numpy()
    boxes = box_coding.decode_oriented_boxes(boxes[is_new], outputs)
    scores = box_coding.compute_sigmoid(outputs[:, 0])
    indices = select_maxima(boxes, scores, thresholds.orientation, 0.18, 1.25)
    alternatives = _create_upright_alternatives(boxes[indices], outputs[indices, 4:])
    return (
        np.concatenate([boxes[indices], alternatives]),
        np.concatenate([scores[indices], np.zeros(len(alternatives), np.float32)]),
    )


def _create_upright_alternatives(boxes: np.ndarray, roll_logits: np.ndarray) -> np.ndarray:
    """Returns an upright copy of each rolled box whose roll is uncertain."""
    weights = np.exp(roll_logits - roll_logits.max(1, keepdims=True))
    is_uncertain = weights[:, _IS_UPRIGHT_BIN].sum(1) > _MIN_UPRIGHT_PROBABILITY * weights.sum(1)
    is_rolled = np.cos(boxes[:, 4]) < math.cos(_MAX_UPRIGHT_ROLL)
    alternatives: np.ndarray = boxes[is_uncertain & is_rolled]
    alternatives[:, 4] = 0
    return alternatives
