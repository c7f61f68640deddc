"""CMU Multi-PIE, whole or as a cropped copy, with each paper's subset."""

import re
from pathlib import Path

import numpy as np

from faceparts.data.readers.layout import Selection, require_components
from faceparts.data.records import NEUTRAL_LIGHT, Listing, Record
from faceparts.geometry import extract_five_points
from faceparts.io import images, matlab

SUBSETS = ("paper", "all")
_EXPECTED_TREE = """
    data/session01/multiview/001/01/05_1/001_01_01_051_07.png   (or the same names at any depth)
    MPie_Labels/labels/051/001_01_01_051_05_lm.mat              (optional landmarks)
"""
# Left to right in steps of 15 degrees. 081 and 191 look down from above, and are excluded.
_CAMERAS = "110 120 090 080 130 140 051 050 041 190 200 010 240".split()
_YAW_BY_CAMERA = dict(zip(_CAMERAS, range(-90, 91, 15), strict=True))
_LAST_TRAINING_SUBJECT = 200
_NO_FLASH = (0, 19)
_FILE_NAME = re.compile(r"(\d{3})_(\d\d)_(\d\d)_(\d{3})_(\d\d)(?!\d)(\w*)")

Capture = tuple[str, ...]  # subject, session, recording and camera: one pose, under every light


def read(root: Path, selection: Selection) -> Listing:
    files = {
        file: _FILE_NAME.match(file.rpartition("/")[2]) for file in images.list_image_files(root)
    }
    require_components(
        root, _EXPECTED_TREE, {"images named like 001_01_01_051_07.png": any(files.values())}
    )
    label_paths = {
        name.groups()[:4]: path
        for path in sorted(root.rglob("*_lm.mat"))
        if (name := _FILE_NAME.match(path.name))
    }
    listing = Listing([], root, curated=True)
    captures: dict[Capture, dict[int, str]] = {}
    has_suffix = False
    for file, name in files.items():
        if not name or "highres/" in file:
            listing.skipped["not multi-view images"] += 1
        elif reason := _get_exclusion_reason(name.groups()[:4], int(name[5]), selection):
            listing.skipped[reason] += 1
        elif captures.setdefault(name.groups()[:4], {}).setdefault(int(name[5]), file) != file:
            listing.skipped["second copies of an image"] += 1
        else:
            has_suffix |= bool(name[6])
    # Cropped copies carry a suffix, and the labels are not in their coordinate frame.
    listing.cropped = has_suffix
    labelled_only = (
        selection.task == "parts" and selection.subset != "all" and label_paths and not has_suffix
    )

    for capture, lights in sorted(captures.items()):  # so that a gallery takes the earliest session
        landmarks = (
            _read_landmarks(label_paths[capture])
            if capture in label_paths and not has_suffix
            else None
        )
        if labelled_only and landmarks is None:
            listing.skipped["without landmarks (--data.subset all keeps them)"] += len(lights)
            continue
        is_training = int(capture[0]) <= _LAST_TRAINING_SUBJECT
        listing.records += [
            Record(
                file,
                identity=capture[0],
                split=None if selection.task == "parts" else "train" if is_training else "test",
                yaw=_YAW_BY_CAMERA[capture[3]],
                light=NEUTRAL_LIGHT if light == selection.neutral_light else f"{light:02d}",
                landmarks=landmarks,
                lit_file=lights.get(selection.neutral_light),
            )
            for light, file in sorted(lights.items())
        ]
    return listing


def _get_exclusion_reason(capture: Capture, light: int, selection: Selection) -> str | None:
    _, session, recording, camera = capture
    if camera not in _YAW_BY_CAMERA:
        return "from an elevated camera"
    if selection.subset == "all":
        return None
    if abs(_YAW_BY_CAMERA[camera]) > (30 if selection.task == "parts" else 60):
        return "from a camera outside the paper's range"
    if selection.task == "parts":
        return "without flash" if light in _NO_FLASH else None
    is_neutral = recording == "01" or (session, recording) == ("04", "02")
    return None if is_neutral else "with an expression"


def _read_landmarks(path: Path) -> np.ndarray | None:
    points = matlab.read_array(path, "pts") - 1  # MATLAB's coordinates are 1-based
    if points.shape == (66, 2):  # iBUG's 68 without the inner corners of the mouth
        return np.asarray(extract_five_points(points))
    return points if points.shape == (68, 2) else None  # a profile's 39 show one eye
