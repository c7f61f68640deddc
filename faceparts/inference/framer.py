"""Frames the faces of a photo in the way that a checkpoint's training data were framed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from faceparts.detection import framing
from faceparts.detection.detector import DEFAULT_OPTIONS, Detection, SearchOptions
from faceparts.detection.framing import CropMode, Framing
from faceparts.errors import UserError
from faceparts.geometry import Box, Window

# These data sets frame faces by annotations that a new photo lacks. Each entry is the median scale
# and downward shift of their windows, as fractions of the side of the detector's window, measured
# on a random sample (420 images of CFP, 60 of Pointing'04).
_BOX_CALIBRATIONS = {"cfp": (0.865, 0.055), "pointing04": (0.88, 0.045)}
_BOX_TOLERANCE = 0.1  # pixels: the precision of a box in predictions.csv


class StretchedWindow(Window):
    """The whole photo, resized to a square instead of padded to one."""


@dataclass(frozen=True)
class FaceFramer:
    """Chooses the crop window of each face.

    Attributes:
        crop_size: The side of the network's input, in pixels.
        training_mode: The crop mode that `auto` resolves to.
        box_calibration: The scale and downward shift that `auto` applies to a detected box.
        stretches: Whether a whole photo is resized to a square instead of padded.
        search_options: The faces that the detector reports, and its device.
    """

    crop_size: int
    training_mode: CropMode = "auto"
    box_calibration: tuple[float, float] | None = None
    stretches: bool = False
    search_options: SearchOptions = DEFAULT_OPTIONS

    @classmethod
    def from_data_settings(cls, settings: Mapping[str, Any], crop_size: int) -> "FaceFramer":
        """Builds the framer from a checkpoint's data settings, which are empty for a plain loader."""
        if (mode := settings.get("crop", "auto")) != "auto":
            return cls(crop_size, mode)
        if (settings.get("dataset"), settings.get("subset")) == ("celeba", "wild"):
            return cls(crop_size, "none", stretches=True)
        return cls(crop_size, box_calibration=_BOX_CALIBRATIONS.get(settings.get("dataset", "")))

    def resolve_mode(self, mode: CropMode) -> CropMode:
        return self.training_mode if mode == "auto" else mode

    def limit_search(
        self, min_face_size: float, min_score: float, mode: CropMode, has_boxes: bool
    ) -> "FaceFramer":
        """Returns a copy with other limits for the detector.

        Raises:
            UserError: A limit is invalid, or is set although `mode` or the user's boxes replace
                the detector.
        """
        options = SearchOptions(min_face_size, min_score, self.search_options.device)
        is_limited = options != SearchOptions(device=options.device)
        if is_limited and (has_boxes or self.resolve_mode(mode) == "none"):
            cause = "boxes are given" if has_boxes else 'the crop mode is "none"'
            raise UserError(
                f"min_face_size and min_score apply to the detector, which does not run if {cause}."
            )
        return replace(self, search_options=options)

    def frame_all_faces(
        self, photo: Image.Image, mode: CropMode, reduced_photo: Image.Image | None = None
    ) -> list[Framing]:
        """Frames every face, the most prominent first.

        Args:
            photo: The upright RGB photo.
            mode: The requested crop mode.
            reduced_photo: The copy that the detector searches, if the caller has already made it.
        """
        faces = framing.frame_all_faces(
            photo, self.resolve_mode(mode), self.crop_size, reduced_photo, self.search_options
        )
        return [self._match_training(face, photo.size, mode) for face in faces]

    def frame_main_face(self, photo: Image.Image, mode: CropMode) -> Framing | None:
        """Frames the most prominent face of a photo that is known to show one."""
        faces = framing.frame_face_candidates(
            photo, self.resolve_mode(mode), self.crop_size, self.search_options
        )
        return self._match_training(faces[0], photo.size, mode) if faces else None

    def frame_detection(self, photo: Image.Image, detection: Detection, mode: CropMode) -> Framing:
        """Frames a face that the caller has detected or tracked."""
        face = framing.frame_detection(photo, detection, self.search_options.device)
        return self._match_training(face, photo.size, mode)

    def frame_user_box(self, photo: Image.Image, box: Box) -> Framing:
        """Frames a user's box.

        `predict` reports a photo that it used whole by one of two boxes: the photo itself, or the
        box whose window is the photo. Both give the whole photo again.
        """
        whole = Framing.from_image_size(*photo.size)
        if _is_close(box, whole.box):
            return Framing(whole.box, self._create_whole_window(photo.size))
        face = framing.frame_box(photo, box, self.search_options.device)
        if not face.window.rotation and _is_close(astuple(face.window), astuple(whole.window)):
            return Framing(box, self._create_whole_window(photo.size))
        return face

    def _match_training(
        self, face: Framing, photo_size: tuple[int, int], mode: CropMode
    ) -> Framing:
        """Converts a detected or whole-photo framing to the training data's convention."""
        if face.window == Window.from_image_size(*photo_size):
            return Framing(face.box, self._create_whole_window(photo_size), face.score)
        if mode != "auto" or self.box_calibration is None:
            return face
        (scale, shift), window = self.box_calibration, face.window
        width, height = scale * face.box.width, scale * face.box.height
        x = window.x - shift * window.side * math.sin(window.rotation)
        y = window.y + shift * window.side * math.cos(window.rotation)
        box = Box(*np.round([x - width / 2, y - height / 2, width, height], 1).tolist())
        return Framing.from_box(box, face.score, window.rotation)

    def _create_whole_window(self, photo_size: tuple[int, int]) -> Window:
        return (StretchedWindow if self.stretches else Window).from_image_size(*photo_size)


def _is_close(first: Sequence[float], second: Sequence[float]) -> bool:
    return all(abs(a - b) < _BOX_TOLERANCE for a, b in zip(first, second, strict=True))
