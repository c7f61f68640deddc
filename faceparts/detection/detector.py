"""Detects faces: proposes and orients boxes on an octave pyramid, then scores and refines each."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from numbers import Real
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from faceparts.detection import box_coding
from faceparts.detection.pretrained import WEIGHTS_PATH, load_detector
from faceparts.detection.proposal import (
    LENIENT_THRESHOLDS,
    STANDARD_THRESHOLDS,
    STRICT_THRESHOLDS,
    Thresholds,
    propose_boxes,
)
from faceparts.detection.pyramid import Pyramid
from faceparts.detection.refinement import Refiner, ScoredBoxes
from faceparts.detection.suppression import (
    MIN_FACE_DISTANCE,
    find_overlaps,
    is_covered,
    select_maxima,
)
from faceparts.errors import UserError, require_range
from faceparts.geometry import Box

DEFAULT_MIN_SCORE = 0.9

_SEARCH_VERSION = 10  # increment it when the code of this package returns other boxes or windows
_CPU = torch.device("cpu")
_CONFIDENT_PROPOSAL_SCORE = 0.85
_LARGE_PROPOSAL_HEIGHT = 72  # pixels at the finest level
_MIN_RETRIED_SCORE = 0.6  # of a large proposal
_CLOSE_UP_FRACTION = 0.2  # of the photo's shorter side
_CONFIRMED_SCORE = 0.98  # of a face within which no other proposal is refined
_MIN_ROLL_SCORE = 0.5  # of a face whose roll `estimate_roll` reports
_MAX_UPRIGHT_ROLL = math.radians(15)  # with its error, under the 20 degrees that no crop corrects
_MAX_FACE_SIZE = 100_000  # pixels


class Detection(NamedTuple):
    """A detected face."""

    box: Box  # from the hairline to the chin; it may extend beyond the photo
    score: float  # in [0, 1]
    roll: float = 0.0  # in radians, clockwise, from -pi to pi


@dataclass(frozen=True)
class SearchOptions:
    """Which faces the detector reports, and where it runs.

    Attributes:
        min_face_size: The minimum height of a face's box, in pixels of the photo.
        min_score: The score that a face must exceed, from 0 to 1.
        device: The device that runs the networks.
        use_legacy_detector: Makes `framing` use `legacy.find_faces`, which has no options.
    """

    min_face_size: float = 0
    min_score: float = DEFAULT_MIN_SCORE
    device: torch.device = _CPU
    use_legacy_detector: bool = False

    def __post_init__(self) -> None:
        for name, limit in (("min_face_size", _MAX_FACE_SIZE), ("min_score", 1)):
            if not isinstance(value := getattr(self, name), Real):
                raise UserError(f"{name} is {value!r}, but must be a number.")
            require_range(name, float(value), 0, limit)


DEFAULT_OPTIONS = SearchOptions()


@cache
def get_version() -> str:
    """Returns a cache key that changes with the weights and with the search."""
    return f"{hashlib.sha256(WEIGHTS_PATH.read_bytes()).hexdigest()[:8]}{_SEARCH_VERSION}"


@contextmanager
def use_float32_inference(device: torch.device) -> Iterator[None]:
    """Disables gradients, and any autocast of the caller."""
    with torch.inference_mode(), torch.autocast(device.type, enabled=False):
        yield


def _create_refiner(pyramid: Pyramid, device: torch.device) -> Refiner:
    return Refiner(load_detector(device).checker, device, pyramid)


def _verify_in_two_rounds(
    refiner: Refiner, proposals: np.ndarray, proposal_scores: np.ndarray
) -> ScoredBoxes:
    """Refines the confident proposals first, since most of the others lie within their faces.

    A confident proposal that is not confirmed may be misaligned or have the wrong roll, so it is
    refined further, and retried at each quarter turn. So is a plausible large one: they are few.
    """
    first = select_maxima(proposals, proposal_scores, _CONFIDENT_PROPOSAL_SCORE, MIN_FACE_DISTANCE)
    boxes, scores = refiner.finalize_boxes(proposals[first])
    faces, scores = boxes[scores > _CONFIRMED_SCORE], scores[scores > _CONFIRMED_SCORE]
    is_large = proposals[:, 3] > _LARGE_PROPOSAL_HEIGHT * refiner.pyramid.min_factor
    is_turned = is_large & (proposal_scores > _MIN_RETRIED_SCORE)
    is_turned[first] = True
    rest = np.concatenate(
        [box_coding.create_quarter_turns(proposals[is_turned]), boxes, proposals[~is_turned]]
    )
    if not len(rest := rest[~is_covered(rest, faces)]):
        return faces, scores
    other_boxes, other_scores = refiner.verify_proposals(rest)
    return np.concatenate([faces, other_boxes]), np.concatenate([scores, other_scores])


def create_detections(
    boxes: np.ndarray, scores: np.ndarray, min_score: float, photo_size: tuple[int, int]
) -> list[Detection]:
    """Returns one detection for each face that is centred in the photo, the most prominent first."""
    indices = select_maxima(boxes, scores, min_score, MIN_FACE_DISTANCE)
    boxes, scores, (photo_width, photo_height) = boxes[indices], scores[indices], photo_size
    ranked = []
    for (x, y, width, height, roll), score in zip(boxes.tolist(), scores.tolist(), strict=True):
        if 0 < x < photo_width and 0 < y < photo_height:
            width += (height - width) * abs(math.sin(roll))
            centre_distance = math.hypot(x / photo_width - 0.5, y / photo_height - 0.5)
            # Rounded as in predictions.csv, so that a box read from it gives the same crop.
            corner = x - width / 2, y - height / 2
            box = Box(*(round(value, 1) for value in (*corner, width, height)))
            ranked.append(
                (
                    score * height * (1 - centre_distance),
                    Detection(box, score, math.remainder(roll, math.tau)),
                )
            )
    return [detection for _, detection in sorted(ranked, reverse=True)]


def find_faces(
    photo: Image.Image,
    options: SearchOptions = DEFAULT_OPTIONS,
    *,
    reduced: Image.Image | None = None,
) -> list[Detection]:
    """Detects the faces in a photo.

    Args:
        photo: An upright RGB image.
        options: The faces to report, and the device.
        reduced: The result of `downscale_for_search(photo)`, if the caller already has it.

    Returns:
        The detections by descending prominence, which grows with size, centrality and score.
    """
    if faces := _search_pyramid(photo, reduced, options, STANDARD_THRESHOLDS):
        return faces
    # A close-up has few cells on its level, so one weak proposal can lose it.
    close_up_options = replace(
        options,
        min_face_size=max(options.min_face_size, _CLOSE_UP_FRACTION * min(photo.size)),
        min_score=max(options.min_score, _CONFIRMED_SCORE),
    )
    return _search_pyramid(photo, reduced, close_up_options, LENIENT_THRESHOLDS)


def _search_pyramid(
    photo: Image.Image, reduced: Image.Image | None, options: SearchOptions, thresholds: Thresholds
) -> list[Detection]:
    pyramid, device = Pyramid(photo, reduced, options.min_face_size), options.device
    with use_float32_inference(device):
        boxes, scores = propose_boxes(pyramid, device, thresholds, _convert_to_boxes([]))
        if not len(boxes):
            return []
        boxes, scores = _verify_in_two_rounds(_create_refiner(pyramid, device), boxes, scores)
    faces = create_detections(boxes, scores, options.min_score, photo.size)
    return [face for face in faces if face.box.height >= options.min_face_size]


def _convert_to_boxes(faces: Sequence[Detection]) -> np.ndarray:
    rows = [
        [x + width / 2, y + height / 2, width, height, roll]
        for (x, y, width, height), _, roll in faces
    ]
    return np.array(rows, np.float32).reshape(-1, 5)


def has_other_face(
    photo: Image.Image, known_faces: Sequence[Detection], options: SearchOptions = DEFAULT_OPTIONS
) -> bool:
    """Returns whether a photo has a face outside `known_faces`.

    It is faster than `find_faces`, since it skips weak proposals and retries none.
    """
    pyramid, device = Pyramid(photo, None, options.min_face_size), options.device
    known_boxes = _convert_to_boxes(known_faces)
    with use_float32_inference(device):
        boxes, _ = propose_boxes(pyramid, device, STRICT_THRESHOLDS, known_boxes)
        if not len(boxes):
            return False
        boxes, scores = _create_refiner(pyramid, device).verify_proposals(boxes)
    is_new = ~find_overlaps(boxes, known_boxes).any(1) & (boxes[:, 3] >= options.min_face_size)
    return bool(create_detections(boxes[is_new], scores[is_new], options.min_score, photo.size))


def follow_faces(
    photo: Image.Image,
    previous_faces: Sequence[Detection],
    options: SearchOptions = DEFAULT_OPTIONS,
) -> list[Detection]:
    """Detects faces only near known ones, such as those of the previous video frame.

    It runs only the refinement network, so its cost does not depend on the photo's size. A face
    is lost if it has moved by more than about 0.3 of its height.

    Args:
        photo: An upright RGB image.
        previous_faces: Where to search.
        options: The minimum score and the device. `min_face_size` does not apply.

    Returns:
        The faces that were found again, ordered as by `find_faces`.
    """
    refiner = _create_refiner(Pyramid(photo, min_face_size=math.inf), options.device)
    with use_float32_inference(options.device):
        boxes, scores = refiner.finalize_boxes(_convert_to_boxes(previous_faces))
    return create_detections(boxes, scores, options.min_score, photo.size)


def estimate_roll(photo: Image.Image, box: Box, device: torch.device = _CPU) -> float | None:
    """Returns the clockwise roll in radians of the face in `box`, or None if there is no face."""
    x, y, side = box.x + box.width / 2, box.y + box.height / 2, max(box.width, box.height)
    upright = np.array([[x, y, side, side, 0]], np.float32)
    refiner = _create_refiner(Pyramid(photo, min_face_size=math.inf), device)
    with use_float32_inference(device):
        boxes, scores = refiner.refine_boxes(upright)
        if scores[0] > _CONFIRMED_SCORE and abs(roll := float(boxes[0, 4])) < _MAX_UPRIGHT_ROLL:
            return roll  # most faces are upright, and need neither other turns nor precision
        turns = box_coding.create_quarter_turns(upright)[1:]
        turned_boxes, turned_scores = refiner.refine_boxes(turns)
        boxes, scores = np.vstack([boxes, turned_boxes]), np.append(scores, turned_scores)
        boxes, scores = refiner.finalize_boxes(boxes[np.argsort(-scores)[:2]])
    roll = math.remainder(boxes[scores.argmax(), 4], math.tau)
    return roll if scores.max() > _MIN_ROLL_SCORE else None
