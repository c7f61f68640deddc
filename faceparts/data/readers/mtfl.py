"""MTFL (Zhang et al., 2014): 10,000 training faces, and 2,995 test crops from AFLW."""

from pathlib import Path

import numpy as np

from faceparts.data.readers.layout import Selection, require_components
from faceparts.data.records import Listing, Record
from faceparts.errors import UserError
from faceparts.geometry import MARGIN, Box
from faceparts.io import images
from faceparts.io.files import read_text

SUBSETS = ("all",)
_EXPECTED_TREE = """
    [MTFL/]training.txt, testing.txt
    [MTFL/]lfw_5590/*.jpg, net_7876/*.jpg, AFLW/*.jpg
"""
_SPLIT_BY_LIST = {"training.txt": "train", "testing.txt": "test"}


def read(root: Path, selection: Selection) -> Listing:
    prefix = "MTFL/" if (root / "MTFL").is_dir() else ""
    require_components(
        root, _EXPECTED_TREE, {name: (root / prefix / name).is_file() for name in _SPLIT_BY_LIST}
    )
    # The two lists were labelled separately, and the published figures fit the probe on AFLW's faces.
    listing = Listing([], root, probe_within_split=True)
    for name, split in _SPLIT_BY_LIST.items():
        for file, landmarks in _read_landmarks(root / prefix / name).items():
            path = root / prefix / file
            try:
                box = _get_whole_image_box(path) if split == "test" else None
            except images.UnreadableImageError as error:
                listing.skipped[f"unreadable: {error.cause}"] += 1
                continue
            # Only LFW's files name their person.
            identity = path.stem.rpartition("_")[0] if file.startswith("lfw") else None
            # Split by the listed name, so that either root holds out the same faces.
            listing.records.append(
                Record(prefix + file, identity, split, box=box, landmarks=landmarks, group=file)
            )
    return listing


def _read_landmarks(path: Path) -> dict[str, np.ndarray]:
    landmarks_by_file = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip():
            continue
        file, *values = line.split()
        try:  # five x, then five y, 1-based
            landmarks_by_file[file.replace("\\", "/")] = (
                np.array(values[:10], float).reshape(2, 5).T - 1
            )
        except ValueError:
            raise UserError(f"{path}, line {number}: expected a path and 10 numbers.") from None
    return landmarks_by_file


def _get_whole_image_box(path: Path) -> Box:
    """Returns the box whose crop is the image as published."""
    width, height = images.read_stored_size(path)
    side = max(width, height) / MARGIN
    return Box((width - side) / 2, (height - side) / 2, side, side)
