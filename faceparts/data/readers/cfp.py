"""Celebrities in Frontal-Profile in the Wild (Sengupta et al., 2016), with its ten folds."""

import math
from pathlib import Path, PurePosixPath

import numpy as np

from faceparts.data.readers.layout import EXCLUDED_YAW_REASON, Selection, require_components
from faceparts.data.records import Listing, Record
from faceparts.errors import UserError
from faceparts.geometry import Window
from faceparts.io import images

SUBSETS = ("all",)
_EXPECTED_TREE = """
    Data/Images/001/<frontal|profile>/01.jpg, ...    (train/ and test/ may be above the people)
    Data/Fiducials/001/<frontal|profile>/01.txt, ...
    Protocol/Pair_list_F.txt, Pair_list_P.txt
    Protocol/Split/<FP|FF>/01/<same|diff>.txt, ...
"""
_FOLD_COUNT = 10
_EAR, _CHIN, _BRIDGE, _NOSE_TIP = 1, 8, 18, 21  # of the 30 points, which outline one half of a face
# The crop's side and its centre's offset from the nose bridge, in bridge-to-chin distances.
_CROP_SIDE, _CENTRE_BELOW, _CENTRE_BEHIND_IN_PROFILE = 1.55, 0.3, 0.42


def read(root: Path, selection: Selection) -> Listing:
    lists = [f"Protocol/Pair_list_{view}.txt" for view in "FP"]
    components = ("Data/Images", "Data/Fiducials", "Protocol/Split", *lists)
    require_components(root, _EXPECTED_TREE, {name: (root / name).exists() for name in components})
    paths = (f"Data/Images/{file}" for file in images.list_image_files(root / "Data/Images"))
    files = {_shorten_path(path): path for path in paths}
    names_by_view = {
        view: _read_numbered_list(root / name) for view, name in zip("FP", lists, strict=True)
    }
    names = [name for by_number in names_by_view.values() for name in by_number.values()]
    if missing := [name for name in names if name not in files]:
        raise UserError(
            f"{root} lacks {len(missing):,} of the images that CFP's protocol lists, such as "
            f"{missing[0]}. A score without them would not be CFP's."
        )

    # The threshold needs people who were not trained on, so a second fold is held out.
    folds = {"test": selection.fold, "val": _FOLD_COUNT - (selection.fold == _FOLD_COUNT)}
    listing = Listing([], root, curated=True)
    split_by_person: dict[str, str] = {}
    for protocol in ("FP", "FF"):
        metric = listing.pairs[f"verification_{protocol.lower()}"] = {}
        for split, fold in folds.items():
            pairs = _read_pairs(
                root / "Protocol/Split" / protocol / f"{fold:02d}", protocol, names_by_view
            )
            split_by_person |= {_get_person(name): split for pair in pairs for name in pair}
            metric[split] = [(files[first], files[second]) for first, second in pairs]
    for name in names:
        yaw, window = _read_alignment(root / "Data/Fiducials" / Path(name).with_suffix(".txt"))
        if selection.excludes_yaw(yaw):
            listing.skipped[EXCLUDED_YAW_REASON] += 1
            continue
        split = split_by_person.get(_get_person(name), "train")
        listing.records.append(Record(files[name], _get_person(name), split, yaw, window=window))
    return listing


def _shorten_path(path: str) -> str:
    """Returns the last three components, such as 001/frontal/01.jpg."""
    return "/".join(PurePosixPath(path).parts[-3:])


def _get_person(name: str) -> str:
    return name.partition("/")[0]


def _read_numbered_list(path: Path) -> dict[int, str]:
    try:
        rows = np.loadtxt(path, str, encoding="utf-8-sig", ndmin=2)
        return {int(number): _shorten_path(file) for number, file in rows}
    except ValueError:
        raise UserError(f"{path} should hold a number and a file on each line.") from None


def _read_pairs(
    directory: Path, protocol: str, names_by_view: dict[str, dict[int, str]]
) -> list[tuple[str, str]]:
    """Returns the matched and the mismatched pairs. The files' paths tell them apart."""
    first_names, second_names = (names_by_view[view] for view in protocol)
    pairs = []
    for path in (directory / "same.txt", directory / "diff.txt"):
        try:
            rows = np.loadtxt(path, int, delimiter=",", encoding="utf-8-sig", ndmin=2)
            pairs += [(first_names[first], second_names[second]) for first, second in rows.tolist()]
        except (OSError, ValueError, KeyError):
            raise UserError(f"{path} should hold two listed images' numbers a line.") from None
    return pairs


def _read_alignment(path: Path) -> tuple[float, Window]:
    """Returns a nominal yaw, and the crop in which the chin is directly below the nose bridge."""
    try:
        points = np.loadtxt(path, delimiter=",", encoding="utf-8-sig").reshape(30, 2)
    except (OSError, ValueError):
        raise UserError(f"{path} should hold 30 rows of x,y.") from None
    down = points[_CHIN] - points[_BRIDGE]
    if not 0 < (length := math.hypot(*down)) < math.inf:
        raise UserError(f"{path} does not give distinct points for the nose and the chin.")
    right, facing = np.array([down[1], -down[0]]), 0
    if path.parent.name == "profile":
        facing = 1 if (points[_NOSE_TIP] - points[_EAR]) @ right > 0 else -1
    x, y = (
        points[_BRIDGE] + _CENTRE_BELOW * down - _CENTRE_BEHIND_IN_PROFILE * facing * right
    ).tolist()
    return 90.0 * facing, Window(x, y, _CROP_SIDE * length, math.atan2(right[1], right[0]))
