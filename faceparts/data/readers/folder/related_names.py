"""Merges sibling directories whose names may denote one person, such as `ann` and `ann_2`."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from faceparts.data.readers.folder import names

MIN_GROUPS = 3  # one for each split

# A stem and a suffix: `ann_session2`, `ann session 2`, `ann_2` or `ann (2)`.
_NUMBERED_SUFFIX = re.compile(r"(.*?[^\W_])[\W_]+((?:[^\W\d_]+[\W_]*)?\d+)\W*")
_LAST_TOKEN = re.compile(r"(.*[^\W_])[\W_]+([^\W_]+)\W*")

Key = TypeVar("Key")


@dataclass
class Groups(Generic[Key]):
    """Sets of images that must stay in one split.

    Attributes:
        names: The name of each key's group.
        may_be_people: False where a group probably holds several people, so that it must not
            serve as an identity label.
    """

    names: dict[Key, str]
    may_be_people: bool


def merge_related_names(directory_names: Iterable[str]) -> Groups[str]:
    """Returns each name's group. Merging too much cannot leak a person, but merging too little can."""
    spellings = names.unify_spellings(directory_names)
    distinct_names = list(dict.fromkeys(spellings.values()))
    stems = _find_grid_stems(distinct_names) | _find_numbered_stems(distinct_names)
    stems |= _find_prefix_stems(distinct_names)
    stem_spellings = names.unify_spellings(stems.get(name, name) for name in distinct_names)
    groups = {name: stem_spellings[stems.get(tidy, tidy)] for name, tidy in spellings.items()}

    # `ann_session2` is Ann, but `asian_02` and `site1_p02` are one of several people in their group.
    suffixes = {name.removeprefix(stem) for name, stem in stems.items()}
    suffix_words = {tuple(names.extract_words(suffix)) for suffix in suffixes}
    is_one_series = len(suffix_words) == 1 and all(
        re.fullmatch(r"[\W_]+[^\W\d_]+[\W_]*\d+\W*", suffix) for suffix in suffixes
    )
    may_be_people = not stems or (is_one_series and len(suffixes) <= len(set(groups.values())))
    return Groups(groups, may_be_people)


def _split_suffixes(
    directory_names: list[str], pattern: re.Pattern[str]
) -> dict[str, tuple[str, str]]:
    matches = filter(None, map(pattern.fullmatch, directory_names))
    return {match[0]: (match[1], match[2]) for match in matches}


def _find_prefix_stems(directory_names: list[str]) -> dict[str, str]:
    """Finds names that extend another directory's name, as `ann copy` extends `ann`."""
    by_key = {names.normalize_identity(name): name for name in directory_names}
    stems = {}
    for name in directory_names:
        prefixes = (name[: match.start()] for match in re.finditer(r"(?<=[^\W_])[\W_]", name))
        if stem := next((p for p in prefixes if names.normalize_identity(p) in by_key), None):
            stems[name] = stem
    return stems


def _find_numbered_stems(directory_names: list[str]) -> dict[str, str]:
    """Finds names that differ only in a numbered suffix, as `ann_take1` and `ann_take2` do."""
    parts = _split_suffixes(directory_names, _NUMBERED_SUFFIX)
    stem_counts = Counter(stem for stem, _ in parts.values())
    # In `subject_01`, ... or `male_01`, `female_01`, ..., the number tells the people apart.
    if len(stem_counts) + len(directory_names) - len(parts) < MIN_GROUPS:
        return {}
    repeated = {
        stem for stem, count in stem_counts.items() if 1 < count <= len(directory_names) / 2
    }
    suffixes = {suffix for stem, suffix in parts.values() if stem in repeated}
    return {
        name: stem
        for name, (stem, suffix) in parts.items()
        if stem in repeated or (stem_counts[stem] == 1 and suffix in suffixes)
    }


def _find_grid_stems(directory_names: list[str]) -> dict[str, str]:
    """Finds names that cross two lists, as `ann_left` or `day1_ann` do. The longer is the people."""
    parts = {
        name: (stem, suffix)
        for name, (stem, suffix) in _split_suffixes(directory_names, _LAST_TOKEN).items()
        if not _NUMBERED_SUFFIX.fullmatch(name)
    }
    counts = [len({pair[side] for pair in parts.values()}) for side in (0, 1)]
    if 2 * len(parts) < len(directory_names) or 1.5 * max(counts) > len(parts):
        return {}
    return {name: pair[counts[1] > counts[0]] for name, pair in parts.items()}
