"""300-W (Sagonas et al., 2013): whichever of its four sources are present, with 68 landmarks."""

from pathlib import Path, PurePosixPath

from faceparts.data.readers.layout import Selection, require_components
from faceparts.data.records import Listing, Record
from faceparts.errors import UserError
from faceparts.io import images
from faceparts.io.pts import read_pts

SUBSETS = ("all",)
_EXPECTED_TREE = """
    helen/<trainset|testset>/*.jpg, lfpw/<trainset|testset>/*.png, afw/*.jpg, ibug/*.jpg
    (any of these, with a .pts file beside each image)
"""
_SPLIT_BY_DIRECTORY = {"trainset": "train", "afw": "train", "testset": "test", "ibug": "test"}


def read(root: Path, selection: Selection) -> Listing:
    listing = Listing([], root)
    for file in images.list_image_files(root):
        path = root / file
        directory = (PurePosixPath(file).parent.name or root.name).lower()
        if directory not in _SPLIT_BY_DIRECTORY:
            listing.skipped["in none of the standard directories"] += 1
        elif not path.with_suffix(".pts").is_file():
            listing.skipped["without a .pts file"] += 1
        elif len(landmarks := read_pts(path.with_suffix(".pts"))) != 68:
            raise UserError(f"{path.with_suffix('.pts')} holds {len(landmarks)} landmarks, not 68.")
        else:
            split = _SPLIT_BY_DIRECTORY[directory]
            listing.records.append(Record(file, split=split, landmarks=landmarks))
    require_components(root, _EXPECTED_TREE, {"images with landmarks": listing.records})
    return listing
