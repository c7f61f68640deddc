"""CelebA, aligned or in the wild, with MAFL's lists where they are present."""

from pathlib import Path

import numpy as np

from faceparts.data.readers.layout import Selection, require_components
from faceparts.data.records import Listing, Record
from faceparts.data.splits import hash_text
from faceparts.errors import UserError
from faceparts.geometry import Box
from faceparts.io import images
from faceparts.io.files import read_text

SUBSETS = ("aligned", "wild")
_EXPECTED_TREE = """
    [Img/]img_align_celeba/000001.jpg, ...      (wild: [Img/]img_celeba/)
    [Anno/]list_landmarks_align_celeba.txt      (wild: list_landmarks_celeba.txt, list_bbox_celeba.txt)
    [Anno/]identity_CelebA.txt                  (Kaggle's copy lacks it, and has the lists as .csv)
    [MAFL/]training.txt and testing.txt, or else [Eval/]list_eval_partition.txt
"""
_ALIGNED_BOX = Box(29, 58, 120, 120)  # where alignment puts every face in the 178 x 218 images
_MIN_WILD_FACE_AREA = 0.3  # fraction of the image's area, as in the published protocol
_PARTITIONS = {"0": "train", "1": "val", "2": "test"}
_VALIDATION_MODULUS = 10
_SEPARATORS = str.maketrans(',;"', "   ")


def read(root: Path, selection: Selection) -> Listing:
    is_wild = selection.subset == "wild"
    directory = "img_celeba" if is_wild else "img_align_celeba"
    landmark_list = "list_landmarks_celeba.txt" if is_wild else "list_landmarks_align_celeba.txt"
    has_mafl = _find_path(root, "training.txt") and _find_path(root, "testing.txt")
    required = [directory, landmark_list]
    required += ["list_bbox_celeba.txt"] if is_wild else []
    required += [] if has_mafl else ["list_eval_partition.txt"]
    require_components(root, _EXPECTED_TREE, {name: _find_path(root, name) for name in required})

    relative_path = str(_find_path(root, directory))
    files = {
        _get_stem(name): f"{relative_path}/{name}"
        for name in images.list_image_files(root / relative_path)
    }
    identities = {name: row[0] for name, row in _read_list(root, "identity_CelebA.txt", 1).items()}
    landmarks = _read_list(root, landmark_list, 10)
    boxes = _read_list(root, "list_bbox_celeba.txt", 4) if is_wild else {}
    if has_mafl:
        splits = dict.fromkeys(_read_list(root, "training.txt", 0), "train")
        splits |= dict.fromkeys(_read_list(root, "testing.txt", 0), "test")
    else:
        partitions = _read_list(root, "list_eval_partition.txt", 1)
        splits = {name: _PARTITIONS.get(row[0], "train") for name, row in partitions.items()}
    extra_splits = (
        _split_extra_images(root, list(files), splits, identities) if is_wild and has_mafl else {}
    )
    test_identities = {
        identities[n] for n, split in splits.items() if split == "test" and n in identities
    }

    listing = Listing(
        [],
        root,
        curated=True,
        cropped=is_wild,
        stretched=is_wild,
        whole_probe=bool(is_wild and has_mafl),
    )
    listing.skipped["in no split list"] = len(files.keys() - splits.keys() - extra_splits.keys())
    for name, split in (splits | extra_splits).items():
        identity = identities.get(name)
        if name not in files or name not in landmarks or (identities and not identity):
            listing.skipped["listed, but without an image or its labels"] += 1
        # MAFL's lists split images, not people.
        elif split != "test" and identity in test_identities:
            listing.skipped["of a person who is in the test list"] += 1
        elif is_wild and not _is_face_large_enough(root / files[name], boxes.get(name)):
            listing.skipped["with a face on under 30% of the image"] += 1
        else:
            # The probe is fitted on the training images that have landmarks: MAFL's alone.
            five_points = (
                None
                if extra_splits.get(name) == "train"
                else np.array(landmarks[name], float).reshape(5, 2)
            )
            box = None if is_wild else _ALIGNED_BOX
            listing.records.append(
                Record(files[name], identity, split, box=box, landmarks=five_points)
            )
    return listing


def _split_extra_images(
    root: Path,
    stems: list[str],
    mafl_splits: dict[str, str],
    identities: dict[str, str],
) -> dict[str, str]:
    """Returns the split of each image that the wild protocol uses in addition to MAFL's.

    Validation comes from these, so that the probe keeps all of MAFL's training list.
    """
    in_mafl = {identities.get(name, name) for name in mafl_splits}
    splits = {}
    for name in _read_list(root, "celebA_training.txt", 0) or stems:  # SCOPS's list, if present
        if name not in mafl_splits:
            person = identities.get(name, name)
            is_held_out = person not in in_mafl and hash_text(person) % _VALIDATION_MODULUS == 0
            splits[name] = "val" if is_held_out else "train"
    return splits


def _get_stem(file: str) -> str:
    return file.rpartition("/")[2].rpartition(".")[0]


def _find_path(root: Path, name: str) -> str | None:
    candidates = (
        f"{prefix}{subdirectory}{spelling}"
        for spelling in (name, name.replace(".txt", ".csv"))
        for prefix in ("", "celeba/")
        for subdirectory in ("", "Img/", "Anno/", "Eval/", "MAFL/")
    )
    return next(
        (relative_path for relative_path in candidates if (root / relative_path).exists()), None
    )


def _read_list(root: Path, name: str, value_count: int) -> dict[str, list[str]]:
    """Returns the numbers after each image's name, by its stem. Empty if the list is absent."""
    relative_path = _find_path(root, name)
    rows = {}
    for number, line in enumerate(
        read_text(root / relative_path).splitlines() if relative_path else (), 1
    ):
        file, *values = line.translate(_SEPARATORS).split() or [""]
        if "." not in file:  # the count, the header or an empty line
            continue
        if len(values) != value_count or not all(v.removeprefix("-").isdecimal() for v in values):
            raise UserError(
                f"{root}/{relative_path}, line {number}: expected a name and {value_count} integers."
            )
        rows[_get_stem(file)] = values
    return rows


def _is_face_large_enough(path: Path, box: list[str] | None) -> bool:
    try:
        width, height = images.read_stored_size(path)
    except images.UnreadableImageError:
        return True  # counted as unreadable when it is cropped
    return box is not None and int(box[2]) * int(box[3]) >= _MIN_WILD_FACE_AREA * width * height
