"""CelebAMask-HQ (Lee et al., 2020): portraits with masks of 18 classes. Only `adapt` trains on them."""

import os
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial import ConvexHull

from faceparts.data.part_masks import PartMask, PartMaskFormat
from faceparts.data.readers.layout import Selection, require_components
from faceparts.data.records import Listing, Record
from faceparts.errors import UserError
from faceparts.io import images, masks
from faceparts.io.files import read_text

_EXPECTED_TREE = """
    CelebA-HQ-img/0.jpg, ...
    CelebAMask-HQ-mask-anno/0/00000_skin.png, ...
    CelebA-HQ-to-CelebA-mapping.txt
    or, with one label image for each photo: [data/][train/]images/a.jpg and masks/a.png
"""
_PHOTO_DIRECTORY, _MAPPING_FILE = "CelebA-HQ-img", "CelebA-HQ-to-CelebA-mapping.txt"
_MASK_DIRECTORIES = "CelebAMask-HQ-mask-anno", "CelebAMaskHQ-mask-anno"
_PHOTOS_PER_MASK_DIRECTORY = 2000
_FIRST_VAL_INDEX, _FIRST_TEST_INDEX = 162_771, 182_638  # in CelebA, as the publishers partition it

# The publishers' classes, numbered from 1. Where their files overlap, a later class wins.
_CLASSES = """skin nose eye_g l_eye r_eye l_brow r_brow l_ear r_ear mouth u_lip l_lip hair hat ear_r
    neck_l neck cloth""".split()
_FACE_CLASSES = "skin nose eye_g l_eye r_eye l_brow r_brow mouth u_lip l_lip"
# Each subset's classes, numbered from 1, and the publishers' classes that each merges.
_SUBSET_CLASSES = {
    "regions": {
        "skin": "skin",
        "nose": "nose",
        "image_left_eye_region": "r_eye r_brow",  # left in the image, which is the person's right
        "image_right_eye_region": "l_eye l_brow",
        "mouth": "mouth u_lip l_lip",
    },
    "features": {
        "skin": "skin",
        "nose": "nose",
        "eyes": "l_eye r_eye",
        "brows": "l_brow r_brow",
        "mouth": "mouth u_lip l_lip",
    },
    "all": {name: name for name in _CLASSES},
}
_HULL_CLASSES = "image_left_eye_region", "image_right_eye_region"
SUBSETS = tuple(_SUBSET_CLASSES)


class _MergedMasks(PartMaskFormat):
    """One image of the publishers' class numbers for each photo, converted to a subset's classes."""

    has_face_mask = True

    def __init__(self, subset: str) -> None:
        self._classes = _SUBSET_CLASSES[subset]

    def get_class_names(self) -> Mapping[int, str]:
        return dict(enumerate(self._classes, 1))

    def load(self, path: Path, photo_size: tuple[int, int]) -> PartMask:
        source = self._load_source_labels(path)
        height, width = source.shape
        if width * photo_size[1] != height * photo_size[0]:
            raise UserError(
                f"The mask {path} is {width} x {height}, unlike its {photo_size[0]} x "
                f"{photo_size[1]} photo."
            )
        if _HULL_CLASSES[0] in self._classes:
            source = _correct_sides(source)
        labels, is_nose = np.zeros_like(source), _select_classes(source, "nose")
        for number, (name, members) in enumerate(self._classes.items(), 1):
            is_member = _select_classes(source, members)
            labels[_fill_hull(is_member) & ~is_nose if name in _HULL_CLASSES else is_member] = (
                number
            )
        numbers = np.arange(1, len(self._classes) + 1)
        classes = np.column_stack([numbers, numbers * masks.PACKED_GREY_STEP])
        return PartMask(labels, classes, _select_classes(source, _FACE_CLASSES))

    def _load_source_labels(self, path: Path) -> np.ndarray:
        image = images.decode(path)[0]
        labels = np.atleast_3d(np.asarray(image))
        if labels.max() > len(_CLASSES):
            raise UserError(
                f"The mask {path} has the value {labels.max()}, but CelebAMask-HQ's class numbers "
                f"are 0 to {len(_CLASSES)}."
            )
        return labels[..., 0].astype(np.uint8)


class _BinaryMasks(_MergedMasks):
    """The publishers' format: a binary image for each class that is in the photo."""

    def list_files(self, part_mask: str) -> list[str]:
        return [f"{part_mask.removesuffix('skin.png')}{name}.png" for name in _CLASSES]

    def _load_source_labels(self, path: Path) -> np.ndarray:
        labels = _load_binary_mask(path).astype(np.uint8)
        for number, file in enumerate(self.list_files(str(path))[1:], 2):
            if os.path.exists(file):
                if (is_member := _load_binary_mask(Path(file))).shape != labels.shape:
                    raise UserError(f"The masks {file} and {path.name} differ in size.")
                labels[is_member] = number
        return labels


def _load_binary_mask(path: Path) -> np.ndarray:
    return np.asarray(images.decode(path)[0].convert("L")) != 0


def _select_classes(labels: np.ndarray, names: str) -> np.ndarray:
    return np.isin(labels, [_CLASSES.index(name) + 1 for name in names.split()])


def _correct_sides(labels: np.ndarray) -> np.ndarray:
    """Relabels each eye and brow by its position, since some masks have left and right swapped."""
    centres = {
        name: float(columns.mean())
        for name in ("l_eye", "r_eye", "l_brow", "r_brow", "nose")
        if len(columns := _select_classes(labels, name).nonzero()[1])
    }
    references = ("l_eye", "r_eye"), ("l_brow", "r_brow"), ("nose",)
    reference = next((names for names in references if centres.keys() >= set(names)), None)
    if reference is None:
        return labels
    midline, new_numbers = np.mean([centres[name] for name in reference]), np.arange(256)
    for name in centres.keys() - {"nose"}:
        new_name = ("r" if centres[name] < midline else "l") + name[1:]
        new_numbers[_CLASSES.index(name) + 1] = _CLASSES.index(new_name) + 1
    return new_numbers.astype(np.uint8)[labels]


def _fill_hull(mask: np.ndarray) -> np.ndarray:
    """Returns the convex hull of an [H, W] boolean mask."""
    points = np.argwhere(mask)[:, ::-1]
    if len(points) < 3:
        return mask
    # QJ accepts collinear points.
    vertices = points[ConvexHull(points, qhull_options="QJ").vertices]
    hull = Image.new("1", mask.shape[::-1])
    ImageDraw.Draw(hull).polygon(vertices.ravel().tolist(), fill=1)
    return np.asarray(hull) | mask


def read(root: Path, selection: Selection) -> Listing:
    subset = selection.subset or SUBSETS[0]
    for directory in ("", "CelebAMask-HQ"):
        if (root / directory / _PHOTO_DIRECTORY).is_dir():
            return _read_published(root / directory, subset)
    candidates = [root / directory for directory in ("", "train", "data/train")]
    return _read_merged(next((c for c in candidates if (c / "images").is_dir()), root), subset)


def _read_published(root: Path, subset: str) -> Listing:
    mask_directory = next((name for name in _MASK_DIRECTORIES if (root / name).is_dir()), None)
    components = {
        _MASK_DIRECTORIES[0]: mask_directory,
        _MAPPING_FILE: (root / _MAPPING_FILE).is_file(),
    }
    require_components(root, _EXPECTED_TREE, components)
    listing = Listing([], root, curated=True, part_mask_format=_BinaryMasks(subset))
    for line in read_text(root / _MAPPING_FILE).splitlines():
        cells = line.split()[:2]
        if len(cells) < 2 or not all(map(str.isdecimal, cells)):  # the header or an empty line
            continue
        index, celeba_index = map(int, cells)
        photo = f"{_PHOTO_DIRECTORY}/{index}.jpg"
        skin = f"{mask_directory}/{index // _PHOTOS_PER_MASK_DIRECTORY}/{index:05d}_skin.png"
        if (root / photo).is_file() and (root / skin).is_file():
            held_out_split = "test" if celeba_index >= _FIRST_TEST_INDEX else "val"
            split = "train" if celeba_index < _FIRST_VAL_INDEX else held_out_split
            listing.records.append(Record(photo, split=split, part_mask=skin))
        else:
            listing.skipped["listed, but without an image or its skin mask"] += 1
    return listing


def _read_merged(root: Path, subset: str) -> Listing:
    """Tests the last half of the photos by name, since such a copy has no partition."""
    require_components(root, _EXPECTED_TREE, {n: (root / n).is_dir() for n in ("images", "masks")})
    listing = Listing([], root, curated=True, part_mask_format=_MergedMasks(subset))
    photos = sorted(images.list_image_files(root / "images"))
    for index, photo in enumerate(photos):
        part_mask = f"masks/{PurePosixPath(photo).with_suffix('.png')}"
        if (root / part_mask).is_file():
            split = "train" if 2 * index < len(photos) else "test"
            listing.records.append(Record(f"images/{photo}", split=split, part_mask=part_mask))
        else:
            listing.skipped["without a mask"] += 1
    return listing
