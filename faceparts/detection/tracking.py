"""Tracks faces across video frames by position, size and velocity, and smooths their boxes."""

from collections import deque
from dataclasses import dataclass
from itertools import count

import numpy as np
from PIL import Image

from faceparts.detection import cuts
from faceparts.detection.detector import DEFAULT_MIN_SCORE, Detection
from faceparts.geometry import Box

# A track with no detection expires once both limits are exceeded; slow animations need the second.
_TIMEOUT_SECONDS, _TIMEOUT_FRAMES = 1.0, 3
# The matching cost is a face's displacement in box heights, plus the log of its change in size.
_MAX_COST, _MAX_LOW_SCORE_COST = 1.0, 0.4
_STATIONARY_PENALTY = 0.2  # added to the cost of a face that has stopped moving
_FULL_GAIN_RESIDUAL = 0.08  # in box heights; a residual this large is motion, not detector noise
_MIN_GAIN = 0.2
# A track accepts an appearance distance of the minimum plus a multiple of its recent distances.
_MIN_APPEARANCE_LIMIT, _MAX_APPEARANCE_LIMIT = 0.2, 0.4
_RECENT_DISTANCE_WEIGHT, _INITIAL_DISTANCE = 1.5, 0.04
# A box that has shrunk during a gap indicates that over half of the face is still hidden.
_MAX_OCCLUDED_HEIGHT_RATIO, _OCCLUDED_APPEARANCE_LIMIT = 0.8, 0.55
_PATCH_HISTORY_LENGTH = 12  # frames; reaches back to before an occlusion began


class AlphaBetaFilter:
    """An alpha-beta filter over [N, 2] points, with no lag at constant velocity.

    Each point's gain grows with its residual, so jitter is damped and sudden motion is not.
    """

    def __init__(self, value: np.ndarray) -> None:
        self.value, self.velocity = value, np.zeros_like(value)

    def predict_value(self, elapsed_frames: int = 1) -> np.ndarray:
        return self.value + min(elapsed_frames, _TIMEOUT_FRAMES) * self.velocity

    def update(
        self, measurement: np.ndarray, face_height: float, elapsed_frames: int = 1
    ) -> np.ndarray:
        """Adds a measurement and returns the filtered points.

        Args:
            measurement: [N, 2], in pixels.
            face_height: In pixels. Residuals are measured relative to it.
            elapsed_frames: Frames since the previous measurement.
        """
        prediction = self.predict_value(elapsed_frames)
        residual = measurement - prediction
        residual_norm = np.linalg.norm(residual, axis=1, keepdims=True)
        extra_gain = residual_norm / (_FULL_GAIN_RESIDUAL * face_height)
        gain = np.minimum(_MIN_GAIN + extra_gain, 1) if elapsed_frames == 1 else 1.0
        self.value = prediction + gain * residual
        self.velocity = self.velocity + gain**2 / (2 - gain) * residual / elapsed_frames
        return self.value


@dataclass(eq=False)
class _Track:
    track_id: int
    box_filter: AlphaBetaFilter  # over the rows of `_to_centre_and_size`
    patches: deque[np.ndarray]  # of the latest detections
    boxes: deque[Box]  # of `patches`
    last_frame_index: int
    last_time: float
    recent_distance: float = _INITIAL_DISTANCE  # moving average of the appearance distance

    def accept_patch(self, patch: np.ndarray, box: Box, frame_index: int) -> bool:
        """Records the `patch` of `box` and returns True, unless it differs too abruptly."""
        if frame_index - self.last_frame_index == 1:
            distance = cuts.compute_appearance_distance(self.patches[-1], patch)
            limit = _MIN_APPEARANCE_LIMIT + _RECENT_DISTANCE_WEIGHT * self.recent_distance
        else:  # the head may have turned meanwhile, and the last patches may be partly occluded
            distance = self._compute_min_distance(patch)
            limit = _MAX_APPEARANCE_LIMIT
        if distance > min(limit, _MAX_APPEARANCE_LIMIT):
            return False
        self.patches.append(patch)
        self.boxes.append(box)
        self.recent_distance = (self.recent_distance + distance) / 2
        return True

    def accept_emerging_face(
        self, image: Image.Image, patch: np.ndarray, box: Box, frame_index: int
    ) -> bool:
        """After a gap, compares `image` at the oldest box: an emerging face's own `box` is too small."""
        if frame_index - self.last_frame_index == 1:
            return False
        is_occluded = box.height < _MAX_OCCLUDED_HEIGHT_RATIO * self.boxes[0].height
        limit = _OCCLUDED_APPEARANCE_LIMIT if is_occluded else _MAX_APPEARANCE_LIMIT
        if self._compute_min_distance(cuts.extract_face_patch(image, self.boxes[0])) > limit:
            return False
        self.patches.append(patch)
        self.boxes.append(box)
        return True

    def _compute_min_distance(self, patch: np.ndarray) -> float:
        return min(cuts.compute_appearance_distance(old, patch) for old in self.patches)


def _to_centre_and_size(box: Box) -> np.ndarray:
    return np.array([[box.x + box.width / 2, box.y + box.height / 2], [box.width, box.height]])


class Tracker:
    """Assigns track ids, from 0, to the faces of one clip.

    A scene cut ends every track. An abrupt change in one face's appearance ends that track, which
    covers a cut between two people in front of the same background.

    Args:
        smooth_boxes: Whether to smooth the boxes. If False, detections are returned unchanged.
        min_score: The score that a detection must exceed to start a track.
    """

    def __init__(self, smooth_boxes: bool = True, min_score: float = DEFAULT_MIN_SCORE) -> None:
        self._smooth_boxes, self._min_score = smooth_boxes, min_score
        self._tracks: list[_Track] = []
        self._track_ids = count()
        self._thumbnail: np.ndarray | None = None  # of the previous frame

    def match_detections(
        self, faces: list[Detection], frame_index: int, time: float, image: Image.Image
    ) -> dict[int, Detection]:
        """Matches a frame's detections to the tracks. Call it for every frame, in order.

        Args:
            faces: The frame's detections. One with a low score can only continue a track.
            frame_index: The frame's index in the clip.
            time: The frame's timestamp in seconds.
            image: The RGB frame.

        Returns:
            The tracked faces by track id, in ascending order.
        """
        self._remove_ended_tracks(frame_index, time, image)
        unmatched_tracks, tracked_faces = list(self._tracks), {}
        # Confident faces are matched first, so that a low-score box cannot take their tracks.
        for is_confident, max_cost in ((True, _MAX_COST), (False, _MAX_LOW_SCORE_COST)):
            group = [face for face in faces if (face.score > self._min_score) == is_confident]
            matches = _match_tracks(group, unmatched_tracks, frame_index, max_cost)
            matched_tracks = set(matches.values())
            unmatched_tracks = [t for t in unmatched_tracks if t not in matched_tracks]
            for index, face in enumerate(group):
                track, measurement = matches.get(index), _to_centre_and_size(face.box)
                patch = cuts.extract_face_patch(image, face.box)
                if track and (
                    track.accept_patch(patch, face.box, frame_index)
                    or track.accept_emerging_face(image, patch, face.box, frame_index)
                ):
                    elapsed_frames = frame_index - track.last_frame_index
                    track.box_filter.update(measurement, face.box.height, elapsed_frames)
                    track.last_frame_index, track.last_time = frame_index, time
                elif is_confident:
                    if track:  # another person has replaced it
                        self._tracks.remove(track)
                    patches = deque([patch], _PATCH_HISTORY_LENGTH)
                    boxes = deque([face.box], _PATCH_HISTORY_LENGTH)
                    track_id = next(self._track_ids)
                    track = _Track(
                        track_id, AlphaBetaFilter(measurement), patches, boxes, frame_index, time
                    )
                    self._tracks.append(track)
                else:
                    continue
                centre, size = track.box_filter.value
                box = Box(*np.round([*(centre - size / 2), *size], 1).tolist())
                smoothed_face = face._replace(box=box)
                tracked_faces[track.track_id] = smoothed_face if self._smooth_boxes else face
        return dict(sorted(tracked_faces.items()))

    def _remove_ended_tracks(self, frame_index: int, time: float, image: Image.Image) -> None:
        previous_thumbnail, self._thumbnail = self._thumbnail, cuts.make_thumbnail(image)
        if previous_thumbnail is not None and cuts.is_scene_cut(
            previous_thumbnail, self._thumbnail
        ):
            self._tracks = []
        self._tracks = [
            track
            for track in self._tracks
            if time - track.last_time <= _TIMEOUT_SECONDS
            or frame_index - track.last_frame_index <= _TIMEOUT_FRAMES
        ]


def _match_tracks(
    faces: list[Detection], tracks: list[_Track], frame_index: int, max_cost: float
) -> dict[int, _Track]:
    """Returns the minimum-cost assignment, by face index, without pairs over `max_cost`."""
    # Imported here, since they are slow to import and only clips need them.
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    if not faces or not tracks:
        return {}
    centres, sizes = np.stack([_to_centre_and_size(face.box) for face in faces], 1)
    last_centres, last_sizes = np.stack([track.box_filter.value for track in tracks], 1)
    predicted_centres = np.stack(
        [t.box_filter.predict_value(frame_index - t.last_frame_index)[0] for t in tracks]
    )
    heights = sizes[:, 1:]
    # The face may have kept its velocity, or stopped.
    costs = np.minimum(
        cdist(centres, predicted_centres) / heights,
        cdist(centres, last_centres) / heights + _STATIONARY_PENALTY,
    ) + np.abs(np.log(heights) - np.log(last_sizes[:, 1]))
    pairs = zip(*linear_sum_assignment(costs.clip(max=max_cost)), strict=True)
    return {row: tracks[column] for row, column in pairs if costs[row, column] < max_cost}
