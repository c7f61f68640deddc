"""Detects the faces in a clip's frames, with a full search of only some of them."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from PIL import Image

from faceparts.detection.detector import (
    Detection,
    SearchOptions,
    find_faces,
    follow_faces,
    has_other_face,
)

MIN_TRACKED_SCORE = 0.3  # enough to continue a track, but not to start one
_MAX_FULL_SEARCH_INTERVAL = 0.4  # seconds
_LARGE_FACE_FRACTION = 1 / 10  # of the frame's shorter side


class ClipSearch:
    """Searches the last frame of each batch in full, and follows the known faces through the others.

    If the number of faces changes within a batch, all its frames are searched in full, so that a
    face is detected in the frame where it enters. A face may also enter and leave within one batch,
    so every frame is searched for large faces.

    Args:
        options: The faces that start a track. Lower scores are reported too, to continue one.
        map_function: `map`, or a thread pool's.
    """

    def __init__(
        self, options: SearchOptions, map_function: Callable[..., Iterable[Any]] = map
    ) -> None:
        self._min_score, self._map = options.min_score, map_function
        self._options = replace(options, min_score=min(options.min_score, MIN_TRACKED_SCORE))
        self._previous: tuple[Image.Image, float, list[Detection]] | None = None

    def detect_faces(self, images: list[Image.Image], end_time: float) -> list[list[Detection]]:
        """Returns the detections in each frame of the clip's next batch.

        Args:
            images: Consecutive upright RGB frames.
            end_time: The last frame's timestamp in seconds.
        """
        search_fully = partial(find_faces, options=self._options)
        last_faces = search_fully(images[-1])
        earlier_faces = self._follow_known_faces(images, end_time, last_faces)
        if earlier_faces is None:
            earlier_faces = list(self._map(search_fully, images[:-1]))
        self._previous = images[-1], end_time, last_faces
        return [*earlier_faces, last_faces]

    def _follow_known_faces(
        self, images: list[Image.Image], end_time: float, last_faces: list[Detection]
    ) -> list[list[Detection]] | None:
        """Returns the faces in all frames but the last, or None if those need a full search."""
        if self._previous is None or len(images) == 1:
            return None
        previous_image, previous_time, faces = self._previous
        face_count = self._count_confident(last_faces)
        if (
            end_time - previous_time >= _MAX_FULL_SEARCH_INTERVAL
            or self._count_confident(faces) != face_count
            or any(image.size != previous_image.size for image in images)
        ):
            return None
        faces_by_frame = []
        for image in images:  # the last one too, in case one face has left and another entered
            faces = follow_faces(image, faces, self._options) if faces else []
            if self._count_confident(faces) != face_count:
                return None
            faces_by_frame.append(faces)
        if any(list(self._map(self._has_new_large_face, images[:-1], faces_by_frame[:-1]))):
            return None
        return faces_by_frame[:-1]

    def _has_new_large_face(self, image: Image.Image, known_faces: list[Detection]) -> bool:
        min_size = max(self._options.min_face_size, _LARGE_FACE_FRACTION * min(image.size))
        options = replace(self._options, min_face_size=min_size, min_score=self._min_score)
        return has_other_face(image, known_faces, options)

    def _count_confident(self, faces: list[Detection]) -> int:
        return sum(face.score > self._min_score for face in faces)
