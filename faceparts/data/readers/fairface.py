"""FairFace (Kärkkäinen and Joo, 2021): face crops with no landmarks and no identities."""

import csv
from pathlib import Path

from faceparts.data.readers.layout import Selection, require_components
from faceparts.data.records import Listing, Record
from faceparts.errors import UserError
from faceparts.io import images

SUBSETS = ("all",)
_EXPECTED_TREE = """
    fairface_label_train.csv, fairface_label_val.csv
    [any folder/]train/1.jpg, ... and val/1.jpg, ...    (the crops with a margin of 0.25)
"""
# The publishers' validation list is the only one that is held out, so it is what `test` scores.
_SPLIT_BY_LIST = {"fairface_label_train.csv": "train", "fairface_label_val.csv": "test"}


def read(root: Path, selection: Selection) -> Listing:
    listing = Listing([], root, cropped=True)
    directory = _find_image_directory(root)
    image_files_present = set(images.list_image_files(root / directory))
    for name, split in _SPLIT_BY_LIST.items():
        for file in _read_races(root / name):
            if file in image_files_present:
                listing.records.append(Record(directory + file, split=split))
            else:
                listing.skipped["listed, but without an image"] += 1
    return listing


def read_race_labels(root: Path) -> dict[str, str]:
    """Returns the publishers' race label of each record's file."""
    directory = _find_image_directory(root)
    lists = (_read_races(root / name) for name in _SPLIT_BY_LIST)
    return {directory + file: race for races in lists for file, race in races.items()}


def _find_image_directory(root: Path) -> str:
    """Returns '' or a subdirectory with its slash. Sorting prefers margin025 to margin125."""
    prefixes = ["", *sorted(f"{path.name}/" for path in root.iterdir())]
    matches = [p for p in prefixes if (root / p / "train").is_dir() and (root / p / "val").is_dir()]
    lists = {name: (root / name).is_file() for name in _SPLIT_BY_LIST}
    require_components(root, _EXPECTED_TREE, {"train/ and val/": matches, **lists})
    return matches[0]


def _read_races(path: Path) -> dict[str, str]:
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as stream:
        rows = csv.DictReader(stream)
        if not {"file", "race"} <= set(rows.fieldnames or ()):
            raise UserError(f"{path} should have the columns file and race, as published.")
        return {row["file"]: row["race"] for row in rows}
