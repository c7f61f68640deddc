"""Chooses the crop windows of a photo's faces, for `fit`, `test`, `predict` and the Python API."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import torch
from PIL import Image

from faceparts.detection import detector, legacy
from faceparts.detection.detector import DEFAULT_OPTIONS, Detection, SearchOptions
from faceparts.geometry import MARGIN, Box, Window

CropMode = Literal["auto", "detect", "none"]

_MAX_PRECROPPED_SIDE = 256  # pixels
_ZOOM_TOLERANCE, _SHIFT_TOLERANCE = 1.25, 0.12  # about the range of the recipes' augmentation
_MAX_UNCORRECTED_ROLL = math.radians(20)
_ROLL_TOLERANCE = math.radians(5)  # the usual limit of the difference between two estimates


@dataclass(frozen=True)
class Framing:
    """A face's box, and the window of its crop."""

    box: Box
    window: Window
    score: float | None = None  # None if the detector did not run

    @classmethod
    def from_box(cls, box: Box, score: float | None = None, rotation: float = 0.0) -> "Framing":
        """Returns the standard framing of `box`, rotated clockwise by `rotation` radians."""
        return cls(box, replace(Window.from_box(box), rotation=rotation), score)

    @classmethod
    def from_image_size(cls, width: float, height: float) -> "Framing":
        """Returns the framing of a whole image, padded to a square."""
        return cls(Box(0, 0, width, height), Window.from_image_size(width, height))


def compute_crop_rotation(roll: float) -> float:
    """Returns the rotation of the window for a face's roll, both in radians.

    The networks tolerate a small roll, so it is not corrected. The rotation then rises continuously,
    which keeps a video's crops steady, and equals the roll from twice that limit.
    """
    rotation = min(abs(roll), 2 * (abs(roll) - _MAX_UNCORRECTED_ROLL))
    return math.copysign(rotation, roll) if rotation > 0 else 0.0


def frame_detection(photo: Image.Image, detection: Detection, device: torch.device) -> Framing:
    """Frames a detected face upright."""
    box, score, roll = detection
    if abs(roll) > _MAX_UNCORRECTED_ROLL - _ROLL_TOLERANCE:
        # Estimated again from the box alone, so that passing the box back gives the same crop.
        estimate = detector.estimate_roll(photo, box, device)
        if estimate is not None and math.cos(estimate - roll) > 0.5:
            roll = estimate
    return Framing.from_box(box, score, compute_crop_rotation(roll))


def frame_box(photo: Image.Image, box: Box, device: torch.device) -> Framing:
    """Frames the face in `box` upright. A box without a recognizable face is not rotated."""
    roll = detector.estimate_roll(photo, box, device)
    return Framing.from_box(box, None, compute_crop_rotation(roll or 0.0))


def _may_be_precropped(photo: Image.Image) -> bool:
    return photo.width == photo.height <= _MAX_PRECROPPED_SIDE


def _matches_image_bounds(window: Window, side: int) -> bool:
    shift = max(abs(window.x / side - 0.5), abs(window.y / side - 0.5))
    return shift < _SHIFT_TOLERANCE and 1 / _ZOOM_TOLERANCE < window.side / side < _ZOOM_TOLERANCE


def frame_all_faces(
    photo: Image.Image,
    mode: CropMode,
    crop_size: int,
    reduced: Image.Image | None = None,
    options: SearchOptions = DEFAULT_OPTIONS,
) -> list[Framing]:
    """Frames every face in a photo, the most prominent first.

    Args:
        photo: An upright RGB image.
        mode: With "auto", a small square image that an upright face fills is not cropped again.
        crop_size: The side of the model's input, in pixels.
        reduced: The result of `downscale_for_search(photo)`, if the caller already has it.
        options: The faces that the detector reports, and its device.
    """
    if mode == "none":
        return [Framing.from_image_size(*photo.size)]
    if options.use_legacy_detector:
        detections = legacy.find_faces(photo)
    else:
        detections = detector.find_faces(photo, options, reduced=reduced)
    faces = [frame_detection(photo, detection, options.device) for detection in detections]
    side = photo.width
    if not faces or mode == "detect" or side != photo.height or faces[0].window.rotation:
        return faces
    is_precropped = _may_be_precropped(photo) and _matches_image_bounds(faces[0].window, side)
    if side == crop_size or is_precropped:
        height = side / MARGIN  # of the box whose window is the whole image
        width = height * faces[0].box.width / faces[0].box.height
        box = Box((side - width) / 2, (side - height) / 2, width, height)
        faces[0] = Framing(box, Window.from_image_size(side, side), faces[0].score)
    return faces


def frame_face_candidates(
    photo: Image.Image, mode: CropMode, crop_size: int, options: SearchOptions = DEFAULT_OPTIONS
) -> list[Framing]:
    """Like `frame_all_faces`, for an image that is expected to contain a subject.

    With `mode="auto"`, a small square image with no detection is treated as an existing crop.
    """
    whole_image = [Framing.from_image_size(*photo.size)]
    if mode == "auto" and photo.size == (crop_size, crop_size):
        return whole_image
    faces = frame_all_faces(photo, mode, crop_size, options=options)
    return whole_image if not faces and mode == "auto" and _may_be_precropped(photo) else faces
