"""Temporal smoothing of the keypoints and landmarks of tracked faces."""

import numpy as np

from faceparts.detection.tracking import AlphaBetaFilter
from faceparts.inference.input_reader import InputFrame, get_batch_indices
from faceparts.inference.prediction import PartsPrediction, Prediction


class PointSmoother:
    """Keeps one filter for each track of the previous frame. Frames must arrive in order."""

    def __init__(self) -> None:
        self._filters: dict[int, AlphaBetaFilter] = {}

    def smooth_points(self, frames: list[InputFrame], prediction: Prediction | None) -> None:
        """Smooths `prediction.points` and `prediction.landmarks` in place.

        `prediction` is None if `frames` have no face, which resets every filter.
        """
        arrays = []
        if isinstance(prediction, PartsPrediction):
            arrays = [a for a in (prediction.points, prediction.landmarks) if a is not None]
        if not arrays:
            self._filters = {}
            return
        for frame, batch_indices in zip(frames, get_batch_indices(frames), strict=True):
            previous_filters, self._filters = self._filters if frame.frame_index else {}, {}
            # A photo has crops but no tracks.
            for track_id, crop, index in zip(
                frame.track_ids, frame.crops, batch_indices, strict=False
            ):
                observed = np.concatenate([array[index] for array in arrays], dtype=np.float64)
                if track_id not in previous_filters:
                    self._filters[track_id] = AlphaBetaFilter(observed)
                    continue
                self._filters[track_id] = point_filter = previous_filters[track_id]
                was_hidden = np.isnan(point_filter.value)  # such a point starts again
                point_filter.value = np.where(was_hidden, observed, point_filter.value)
                point_filter.velocity[was_hidden] = 0
                smoothed = point_filter.update(observed, crop.framing.box.height)
                for array in arrays:
                    array[index], smoothed = np.split(smoothed, [array.shape[1]])
