"""Converts labels to pixels, degrees and the scored landmark sets, and rejects ambiguous units."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from faceparts.data.records import Record
from faceparts.errors import UserError
from faceparts.geometry import Box
from faceparts.io import images

_MAX_FRACTION = 1.5  # a face may extend past its photo's edge, but never fits in so few pixels
_MAX_PERCENTAGE = 105
_MAX_CROP_SIDE = 128  # px; in a face crop this small, pixel coordinates also stay near 100 or below
_MIN_INTEGER_ROWS = 3  # fewer rows of whole numbers below 100 are no evidence of percentages
# The pairs of WFLW's points whose means are the five landmarks, as `extract_five_points` takes iBUG's.
_WFLW_PAIRS = [[60, 64], [68, 72], [54, 54], [76, 76], [82, 82]]
_SAMPLE_SIZE = 25
# Any size will do, since an unreadable photo is skipped when cropped.
_UNKNOWN_SIZE = (10**6, 10**6)

log = logging.getLogger(__name__)


def build_box(box_format: str, numbers: Sequence[float]) -> Box:
    """Converts four numbers in the format `corners`, `centre` or `size`."""
    x, y, third, fourth = numbers
    if box_format == "corners":
        return Box(x, y, third - x, fourth - y)
    if box_format == "centre":
        return Box(x - third / 2, y - fourth / 2, third, fourth)
    return Box(*numbers)


def get_corners(boxes: Iterable[Box]) -> list[np.ndarray]:
    """Returns each box's top-left and bottom-right corners, as a [2, 2] array."""
    return [np.array([box[:2], (box.x + box.width, box.y + box.height)]) for box in boxes]


def are_fractions(numbers: Box | np.ndarray) -> bool:
    return bool(np.nanmax(np.abs(numbers)) <= _MAX_FRACTION)


def reject_percentages(
    coordinates: Sequence[np.ndarray], photos: Iterable[Path], table: Path, columns: list[str]
) -> None:
    """Rejects coordinates without a unit that could be either pixels or percentages.

    As pixels, they would put every face in the top-left corner of a larger photo.

    Args:
        coordinates: The points of each face.
        photos: The photos that they refer to, of which a sample is opened.
        table: The table's path, for the error message.
        columns: The coordinates' columns, for the error message.
    """
    if any(points.max() > _MAX_PERCENTAGE for points in coordinates):
        return
    # Fractions of a box's size and position may sum to twice the largest fraction.
    ambiguous = [points for points in coordinates if points.max() > 2 * _MAX_FRACTION]
    if len(ambiguous) < _MIN_INTEGER_ROWS and not any((points % 1).any() for points in ambiguous):
        return
    verdicts = list(map(_is_larger_than_crop, islice(photos, _SAMPLE_SIZE)))
    if 2 * sum(verdicts) > len(verdicts):
        raise UserError(
            f"{table}: the columns {', '.join(columns[:4])}{', ...' if columns[4:] else ''} stay "
            "within 100 although the images are larger, so they may be percentages, as Label "
            f"Studio writes them. Add the unit to each header: {columns[0]}_percent or "
            f"{columns[0]}_px."
        )


def _is_larger_than_crop(path: Path) -> bool:
    """Assumes that a video is. An unreadable photo is no evidence."""
    if not images.is_image(path.name):
        return True
    size = _read_size(path)
    return size != _UNKNOWN_SIZE and max(size) > _MAX_CROP_SIDE


def require_top_left_corners(boxes: list[Box], source: Path) -> None:
    """Rejects fractional boxes whose x and y cannot be their top-left corners."""
    corners = get_corners(filter(are_fractions, boxes))
    if 2 * sum(corner.max() > 1.05 for corner in corners) > len(corners):
        raise UserError(
            f"Most boxes of {source} extend past their photo, so x and y may be centres, as in "
            "YOLO. If so, name the columns cx, cy, w and h; for two corners, x1, y1, x2 and y2."
        )


def select_landmarks(points: np.ndarray) -> np.ndarray | None:
    """Returns the scored points (five of WFLW's 98), or None if all are hidden, 0 or -1."""
    if points[0, 0] in (0, -1) and (points == points[0, 0]).all():
        return None
    points = points[_WFLW_PAIRS].mean(1) if len(points) == 98 else points
    return points if len(get_visible(points)) else None


def get_visible(landmarks: np.ndarray) -> np.ndarray:
    """Returns the rows of [L, 2] landmarks that are not NaN."""
    visible: np.ndarray = landmarks[np.isfinite(landmarks).all(1)]
    return visible


def drop_other_landmark_sets(records: list[Record]) -> list[Record]:
    """Keeps the sets of 5 and 68 if there are any, and otherwise those of the most frequent size."""
    frequencies = Counter(len(r.landmarks) for r in records if r.landmarks is not None)
    kept = frequencies.keys() & {5, 68} or {count for count, _ in frequencies.most_common(1)}
    for count in sorted(frequencies.keys() - kept):
        log.warning(
            "The %d sets of %d landmarks are not scored, since other images have %d.",
            frequencies[count],
            count,
            max(kept),
        )
    return [
        r if r.landmarks is None or len(r.landmarks) in kept else replace(r, landmarks=None)
        for r in records
    ]


def convert_records_to_pixels(root: Path, records: list[Record]) -> list[Record]:
    """Scales fractional boxes and landmarks, and checks that all lie inside their photos."""
    fractional_boxes = [
        record.box for record in records if record.box and are_fractions(record.box)
    ]
    require_top_left_corners(fractional_boxes, root)
    minima = [
        np.nanmin(record.landmarks)
        for record in records
        if record.landmarks is not None and are_fractions(record.landmarks)
    ]
    if 2 * sum(minimum < -0.05 for minimum in minima) > len(minima):
        raise UserError(
            f"The landmarks of {root} seem to range from -1 to 1, which does not locate them. "
            "Give pixels, or fractions of the photo from 0 to 1."
        )
    if fractional_boxes or minima:
        records = [_scale_record(root / record.file, record) for record in records]
    _require_inside(
        root, "landmarks", [(r.file, r.landmarks) for r in records if r.landmarks is not None]
    )
    box_centres = [
        (record.file, [(box.x + box.width / 2, box.y + box.height / 2)])
        for record in records
        if (box := record.box)
    ]
    _require_inside(root, "boxes", box_centres)
    return records


def _scale_record(photo: Path, record: Record) -> Record:
    box, points = record.box, record.landmarks
    if box and are_fractions(box):
        box = Box(*np.multiply(box, _read_size(photo) * 2).tolist())
    if points is not None and are_fractions(points):
        points = points * _read_size(photo)
    return replace(record, box=box, landmarks=points)


def _read_size(photo: Path) -> tuple[int, int]:
    try:
        return images.read_upright_size(photo)
    except images.UnreadableImageError:
        return _UNKNOWN_SIZE


def _require_inside(root: Path, label: str, faces: Sequence[tuple[str, ArrayLike]]) -> None:
    """Rejects points for larger images, or on another scale, which lie outside most photos."""
    sample = faces[:: len(faces) // _SAMPLE_SIZE + 1]
    outside = [
        file
        for file, points in sample
        if (np.nanmean(np.asarray(points), 0) > _read_size(root / file)).any()
    ]
    if 2 * len(outside) > len(sample):
        raise UserError(
            f"The {label} of {outside[0]} and most other photos in {root} lie outside them. "
            "Give them in pixels of the upright photos at their present size."
        )


def convert_to_degrees(records: list[Record], unit: str | None, table: Path) -> list[Record]:
    """Converts yaws in radians. Without a unit, small yaws must come to multiples of 5 degrees."""
    yaws = np.array([record.yaw for record in records if record.yaw])
    if not len(yaws):
        return records
    largest = np.abs(yaws).max()
    if unit is None and largest < (math.tau if yaws.min() > 0 else math.pi) + 0.01:
        are_multiples = (np.abs((np.degrees(yaws) + 2.5) % 5 - 2.5) < 0.3).all()
        if not (are_multiples and np.abs(yaws).min() > 0.08 and (yaws % 1).any()):
            raise UserError(
                f"{table}: no yaw exceeds {largest:g}, so they may be radians or pose classes, "
                "not degrees. Give angles, in a column named yaw_rad or yaw_deg."
            )
        unit = "rad"
    if unit != "rad":
        return records
    if largest > math.tau + 0.01:
        raise UserError(f"{table}: the yaw column is marked as radians, but reaches {largest:g}.")
    return [
        replace(record, yaw=_convert_radians(record.yaw)) if record.yaw else record
        for record in records
    ]


def _convert_radians(yaw: float) -> float:
    """Rounds to a nearby multiple of 5 degrees, so that 0.785 is the 45 that settings name."""
    degrees = (math.degrees(yaw) + 180) % 360 - 180
    rounded = 5.0 * round(degrees / 5)
    return rounded if abs(rounded - degrees) < 0.3 else degrees
