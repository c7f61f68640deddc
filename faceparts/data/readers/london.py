"""The Face Research Lab London Set (DeBruine and Jones, 2017), at any image size."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from faceparts.data.readers.layout import EXCLUDED_YAW_REASON, Selection, require_components
from faceparts.data.records import NEUTRAL_LIGHT, Listing, Record
from faceparts.errors import UserError
from faceparts.geometry import Box, Jitter
from faceparts.io import images

SUBSETS = ("all",)
_EXPECTED_TREE = """
    neutral_front/001_03.jpg, 001_03.tem, ...
    <neutral|smiling>_<front|left_3quarter|left_profile|right_3quarter|right_profile>/*.jpg
"""
# Each view's nominal yaw, and the face centre's x in the studio's framing, as a fraction.
_VIEWS = {
    "front": (0, 0.5),
    "left_3quarter": (-45, 0.43),
    "right_3quarter": (45, 0.575),
    "left_profile": (-90, 0.4),
    "right_profile": (90, 0.61),
}
_FACE_SIDE, _FACE_CENTRE_Y = 0.45, 0.52  # fractions of the image's height

# Only 102 photos have landmarks, all framed alike. Jittered crops of them give a test in which
# a model must find the face to score well.
_SCORING_CROP_COUNT = 16
_SCORING_JITTER = Jitter(rotation=10, zoom=0.1, shift=0.06)


def read(root: Path, selection: Selection) -> Listing:
    directories = [
        (f"{expression}_{view}", view) for expression in ("neutral", "smiling") for view in _VIEWS
    ]
    require_components(
        root, _EXPECTED_TREE, {f"{name}/": (root / name).is_dir() for name, _ in directories}
    )
    listing = Listing([], root, curated=True)
    for directory, view in directories:
        yaw, centre_x = _VIEWS[view]
        for name in images.list_image_files(root / directory):
            if selection.excludes_yaw(yaw):
                listing.skipped[EXCLUDED_YAW_REASON] += 1
                continue
            path = root / directory / name
            try:
                width, height = images.read_stored_size(path)
            except images.UnreadableImageError as error:
                listing.skipped[f"unreadable: {error.cause}"] += 1
                continue
            side = _FACE_SIDE * height
            record = Record(
                f"{directory}/{name}",
                identity=path.stem.partition("_")[0],
                yaw=yaw,
                light=NEUTRAL_LIGHT,
                box=Box(
                    centre_x * width - side / 2, _FACE_CENTRE_Y * height - side / 2, side, side
                ),
                landmarks=_read_five_points(path.with_suffix(".tem")),
            )
            listing.records.append(record)
            if selection.task == "parts" and record.landmarks is not None:
                listing.records += [
                    replace(record, jitter=_SCORING_JITTER, copy=copy + 1)
                    for copy in range(_SCORING_CROP_COUNT)
                ]
    return listing


def _read_five_points(template: Path) -> np.ndarray | None:
    if not template.exists():
        return None
    try:
        points = np.loadtxt(template, skiprows=1, max_rows=189).reshape(189, 2)
    except ValueError:
        raise UserError(f"{template} should hold a count and then 189 rows of x and y.") from None
    return points[[[0, 0], [1, 1], [54, 60], [87, 87], [93, 93]]].mean(1)
