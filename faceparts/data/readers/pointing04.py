"""The Pointing'04 Head Pose Image Database (Gourier, Hall and Crowley, 2004)."""

import re
from pathlib import Path

from faceparts.data.readers.layout import EXCLUDED_YAW_REASON, Selection, require_components
from faceparts.data.records import NEUTRAL_LIGHT, Listing, Record
from faceparts.geometry import Box
from faceparts.io import images

SUBSETS = ("all",)
_EXPECTED_TREE = """
    Person01/person01146+0+0.jpg, person01146+0+0.txt, ...
    ...
    Person15/
"""
_IMAGE_PATH = re.compile(
    r"person\w*\d\d/person[a-z]*(\d\d)\d{3}([+-]\d+)([+-]\d+)\.\w+", re.IGNORECASE
)
_BOX_SCALE = 1.35  # the publishers' boxes are this much tighter than hairline to chin
_MAX_TILT = {"parts": 30, "views": 0}  # MVP models yaw alone


def read(root: Path, selection: Selection) -> Listing:
    listing = Listing([], root, curated=True)
    files = {file: _IMAGE_PATH.fullmatch(file) for file in images.list_image_files(root)}
    require_components(root, _EXPECTED_TREE, {"PersonNN/personNN*.jpg": any(files.values())})
    for file, name in files.items():
        if not name:
            listing.skipped["outside the PersonNN directories"] += 1
            continue
        tilt, yaw = int(name[2]), -int(name[3])  # a negative pan faces the image's right
        if abs(tilt) > _MAX_TILT[selection.task] and selection.subset != "all":
            listing.skipped["tilted (--data.subset all keeps them)"] += 1
        elif selection.excludes_yaw(yaw):
            listing.skipped[EXCLUDED_YAW_REASON] += 1
        elif box := _read_box((root / file).with_suffix(".txt")):
            listing.records.append(Record(file, name[1], yaw=yaw, light=NEUTRAL_LIGHT, box=box))
        else:
            listing.skipped["without a readable box file"] += 1
    return listing


def _read_box(path: Path) -> Box | None:
    try:
        x, y, width, height = map(float, path.read_bytes().split()[-4:])
    except (OSError, ValueError):
        return None
    width, height = _BOX_SCALE * width, _BOX_SCALE * height
    return Box(x - width / 2, y - height / 2, width, height) if min(width, height) > 0 else None
