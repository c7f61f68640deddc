"""Writes predictions.csv."""

import csv
import math
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from faceparts.errors import UserError
from faceparts.inference.input_reader import InputFrame
from faceparts.inference.model import Model
from faceparts.inference.network import get_landmark_count, get_point_count
from faceparts.inference.prediction import PartsPrediction, Prediction
from faceparts.io.cells import escape_path_cell

Row = dict[str, Any]

_BOX_COLUMNS = ("box_x", "box_y", "box_w", "box_h")
# For each group of points: the pattern of its column names, and the number of its first point.
_POINTS = "point{number}_{axis}", 1
_LANDMARKS = "{axis}{number}", 0


def create_rows(
    frame: InputFrame, prediction: Prediction | None, batch_indices: range
) -> list[Row]:
    """Returns a row for each face of `frame`, or one row if it has none.

    The cells that name output files are left for the file writer to add.
    """
    frame_cells: Row = {
        "file": _format_file_name(frame.source.table_name),
        "status": frame.status,
        "frame": frame.frame_index,
    }
    if prediction is None or not frame.crops:
        return [frame_cells]
    rows = []
    for face_index, batch_index in enumerate(batch_indices):
        framing = frame.crops[face_index].framing
        row = frame_cells | _format_prediction(prediction, batch_index)
        row.update(zip(_BOX_COLUMNS, (round(value, 1) for value in framing.box), strict=True))
        row["score"] = None if framing.score is None else round(framing.score, 3)
        if frame.track_ids:
            row["track"] = frame.track_ids[face_index]
        rows.append(row)
    return rows


def _format_file_name(name: str) -> str:
    """Protects leading whitespace, which table readers strip, with a "./" prefix."""
    return f"./{name}" if name[0].isspace() else escape_path_cell(name)


def _format_prediction(prediction: Prediction, index: int) -> Row:
    if not isinstance(prediction, PartsPrediction):
        return {"yaw": None if prediction.yaws is None else round(prediction.yaws[index].item(), 1)}
    class_values, part_count = prediction.parts.class_values, prediction.centroids.shape[1]
    labels = range(1, part_count + 1) if class_values is None else class_values[index].tolist()
    return (
        _format_coordinates(_get_centroid_columns(labels), prediction.centroids[index])
        | _format_points(_POINTS, prediction.points, index)
        | _format_points(_LANDMARKS, prediction.landmarks, index)
    )


def _format_points(group: tuple[str, int], points: np.ndarray | None, index: int) -> Row:
    if points is None:
        return {}
    return _format_coordinates(_get_point_columns(group, points.shape[1]), points[index])


def _format_coordinates(columns: list[str], points: np.ndarray) -> Row:
    cells = zip(columns, points.astype(float).round(2).ravel().tolist(), strict=True)
    return {column: None if math.isnan(value) else value for column, value in cells}


def _get_centroid_columns(part_labels: Iterable[int]) -> list[str]:
    return [f"part{label}_{axis}" for label in part_labels for axis in "xy"]


@cache
def _get_point_columns(group: tuple[str, int], point_count: int) -> list[str]:
    pattern, first_number = group
    numbers = range(first_number, first_number + point_count)
    return [pattern.format(number=number, axis=axis) for number in numbers for axis in "xy"]


def _get_model_columns(model: Model, point_count: int) -> list[str]:
    if not model.part_names:
        return ["yaw", "views", "embedding", "close_up"]
    probe_landmark_count = 0 if model.probe is None else model.probe.weights.shape[1] // 2
    landmark_count = get_landmark_count(model.network) or probe_landmark_count
    return [
        "parts",
        "overlay",
        *_get_centroid_columns(model.part_labels),
        *_get_point_columns(_POINTS, point_count),
        *_get_point_columns(_LANDMARKS, landmark_count),
        "close_up",
    ]


class TableWriter:
    """Streams rows under a header that is built from the model's declared outputs.

    If a network does not declare `point_count`, the header waits for its first prediction.
    """

    def __init__(self, path: Path, model: Model, has_clips: bool) -> None:
        self._model, self._has_clips = model, has_clips
        self._point_count = get_point_count(model.network) if model.part_names else 0
        # A file name that is not UTF-8 holds surrogates, which strict encoding rejects.
        self._stream = path.open("w", encoding="utf-8", errors="backslashreplace", newline="")
        self._writer: csv.DictWriter[str] | None = None
        self._pending_rows: list[Row] = []

    def write_rows(self, rows: list[Row], prediction: Prediction | None) -> None:
        """Appends the rows that were created from `prediction`."""
        if isinstance(prediction, PartsPrediction):
            self._update_point_count(0 if prediction.points is None else prediction.points.shape[1])
        self._pending_rows += rows
        if self._point_count is not None:
            self._flush_rows()

    def close(self) -> None:
        with self._stream:
            self._flush_rows()

    def _update_point_count(self, point_count: int) -> None:
        if self._point_count not in (None, point_count):
            raise UserError(
                f"The network returned {point_count} points, but its point_count is "
                f"{self._point_count}."
            )
        self._point_count = point_count

    def _flush_rows(self) -> None:
        if self._writer is None:
            model_columns = _get_model_columns(self._model, self._point_count or 0)
            columns = ["file", "status", *_BOX_COLUMNS, *model_columns, "score"]
            columns += ["frame", "track"] if self._has_clips else []
            self._stream.write(",".join(columns) + "\r\n")
            # Text is quoted, so that a spreadsheet that splits on semicolons keeps a name in one cell.
            self._writer = csv.DictWriter(
                self._stream, columns, extrasaction="ignore", quoting=csv.QUOTE_NONNUMERIC
            )
        self._writer.writerows(self._pending_rows)
        self._pending_rows.clear()
