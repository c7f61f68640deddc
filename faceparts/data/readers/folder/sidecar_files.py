"""Finds the masks and .pts files that are beside the photos, or in separate directories."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from pathlib import Path

from faceparts.data.readers.folder import names
from faceparts.io.masks import looks_like_mask

_MASK_PATTERN = (
    "(?:face|head|skin|fg)?masks?|seg(?:s|m|mentations?)?(?:class|maps?|masks?)?|mattes?|matting|alphas?|trimaps?|fg|"
    "foregrounds?|silhouettes?|parsings?|gt|ground_?truth|labels?|anno(?:ts?|tations?)?"
)
_PHOTO_PATTERN = "(?:jpeg)?images?|imgs?|photos?|pictures?|faces?|frames?|rgb|jpe?g|png"
_MASK_WORD = re.compile(rf"(?<![a-z])(?:{_MASK_PATTERN})(?![a-z])")
_ROLE_WORD = re.compile(
    rf"(?<![a-z])(?:{_MASK_PATTERN}|{_PHOTO_PATTERN}|pts|landmarks?|points)(?![a-z])"
)
_LOSSLESS_SUFFIXES = (".png", ".gif", ".bmp", ".tif", ".tiff")
_SAMPLE_SIZE = 5
_MAX_CATEGORIES = 24  # of directories or name endings; more are people or shards


def separate_masks(root: Path, images: list[str]) -> tuple[list[str], dict[str, str]]:
    """Returns the images that are photos, and the mask of each photo that has one.

    A name only makes a file a candidate, since `mask/` may hold people who wear one. The pixels of
    a sample decide.
    """
    photo_stems = {
        _remove_suffix(file) for file in images if not file.lower().endswith(_LOSSLESS_SUFFIXES)
    }
    by_mask_word, same_stem = defaultdict(list), []
    for file in images:
        if words := _MASK_WORD.findall(file.lower()):
            by_mask_word[(*words, file.rpartition(".")[2])].append(file)
        elif file.lower().endswith(_LOSSLESS_SUFFIXES) and _remove_suffix(file) in photo_stems:
            same_stem.append(file)
    masks = [
        file
        for category in by_mask_word.values()
        if _are_masks(root, category, True)
        for file in category
    ]
    masks += same_stem if _are_masks(root, same_stem, False) else []
    mask_set = set(masks)
    photos = [file for file in images if file not in mask_set]
    for categorize in (_get_top_directory, _get_parent_directory, _get_last_word):
        photos = _remove_label_images(root, photos, categorize)
    explicit_masks = [file for file in masks if "mask" in file.lower()]
    return photos, match_sidecars(photos, masks) | match_sidecars(photos, explicit_masks)


def match_sidecars(photos: Collection[str], sidecars: Collection[str]) -> dict[str, str]:
    """Returns each photo's sidecar: the only one with its path or name, ignoring words like `mask`."""
    matches: dict[str, str] = {}
    for key in (_get_name_key, _get_path_key, _remove_suffix) if sidecars else ():
        by_key = _index_unique(sidecars, key)
        photo_by_label = {
            by_key[k]: photo for k, photo in _index_unique(photos, key).items() if k in by_key
        }
        matches = {photo: label for photo, label in matches.items() if label not in photo_by_label}
        matches |= {photo: label for label, photo in photo_by_label.items()}
    return matches


def _index_unique(files: Collection[str], key: Callable[[str], str]) -> dict[str, str]:
    keys = [key(file) for file in files]
    counts = Counter(keys)
    return {k: file for k, file in zip(keys, files, strict=True) if counts[k] == 1}


def _remove_suffix(file: str) -> str:
    return file.rpartition(".")[0]


def _get_path_key(file: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", _ROLE_WORD.sub("", _remove_suffix(file).lower())))


def _get_name_key(file: str) -> str:
    """For sidecars in one flat directory, which only a unique file name can match to a photo."""
    return _get_path_key(file.rpartition("/")[2])


def _remove_label_images(
    root: Path, files: list[str], categorize: Callable[[str], str]
) -> list[str]:
    """Drops label images under other names: they are not faces, and may not be ground truth."""
    categories = defaultdict(list)
    for file in files:
        if file.lower().endswith(_LOSSLESS_SUFFIXES):
            categories[categorize(file)].append(file)
    if len(categories) > _MAX_CATEGORIES:
        return files
    label_images = {
        file
        for category in categories.values()
        if _are_masks(root, category, False)
        for file in category
    }
    return [file for file in files if file not in label_images] or files


def _get_top_directory(file: str) -> str:
    return next(
        (name for name in file.split("/")[:-1] if name.lower() not in names.SPLIT_ALIASES), ""
    )


def _get_parent_directory(file: str) -> str:
    return file.rpartition("/")[0].rpartition("/")[2]


def _get_last_word(file: str) -> str:
    return (
        _remove_suffix(file)
        .rpartition("/")[2]
        .replace("-", "_")
        .rpartition("_")[2]
        .strip("0123456789")
    )


def _are_masks(root: Path, files: list[str], has_mask_name: bool) -> bool:
    """Most of a sample must look like masks, or all of it if their names do not say so."""
    sample = files[:: len(files) // _SAMPLE_SIZE + 1]
    verdicts = (looks_like_mask(root / file, has_mask_name) for file in sample)
    return 2 * sum(verdicts) > len(sample) if has_mask_name else bool(sample) and all(verdicts)
