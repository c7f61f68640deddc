"""Lists the ways in which earlier releases could have read a `folder` data set's directories.

They guessed from English word lists which directories were people. A checkpoint does not store
that guess, but it stores hashes of the result, so the reader tries each possible reading until one
matches. The patterns here are frozen: they define what those releases did.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from itertools import chain, combinations
from typing import NamedTuple, TypeVar

Directory = tuple[str, ...]
SplitNameParser = Callable[[str], tuple[str | None, tuple[str, ...]]]

_STORED_PREFIX = "stored:"
_MAX_CHOICES = 6  # binary choices whose combinations are all tried
_UNASSIGNED = frozenset("unknown other others misc unsorted unlabelled unlabeled".split())
_CLIP = re.compile(r"(video|clip|sequence|recording|take)[\W_]*\d+", re.IGNORECASE)
_REPEAT_SUFFIX = re.compile(
    r"(?<=\w)( \(\d+\)|[\W_]+(copy|front(al)?|profile|left|right|neutral|smiling|photos|images"
    r"|(session|day|take|visit|trial|part|video|clip)[\W_]*\d+))$",
    re.IGNORECASE,
)

T = TypeVar("T")


class StoredSplit(NamedTuple):
    """The hashes that identify a checkpoint's split. One that it lacks is empty."""

    split_hash: str
    data_hash: str


def format_stored_layout(stored: StoredSplit) -> str:
    """Returns the value of `--data.layout` that selects the reading with these hashes."""
    return f"{_STORED_PREFIX}{stored.split_hash}:{stored.data_hash}"


def parse_stored_layout(layout: str | None) -> StoredSplit | None:
    """Inverts `format_stored_layout`. Returns None for any other value."""
    match = re.fullmatch(rf"{_STORED_PREFIX}(\w*):(\w*)", layout or "")
    return StoredSplit(match[1], match[2]) if match else None


def enumerate_splits(
    directories: Collection[Directory], parse_split_name: SplitNameParser
) -> Iterator[dict[Directory, str]]:
    """Yields each possible assignment of directories to named splits.

    The guess was whether a name's other words, such as `images` in `test_images`, were generic.
    """
    children = defaultdict(set)
    for directory in directories:
        for depth, name in enumerate(directory):
            children[directory[:depth]].add(name)
    mentions = {
        name: (split, other_words)
        for name in set(chain(*children.values()))
        for split, other_words in [parse_split_name(name)]
        if split
    }
    qualifiers = sorted({other_words for _, other_words in mentions.values() if other_words})

    def assign_splits(generic: Collection[tuple[str, ...]]) -> dict[Directory, str]:
        by_parent = {
            parent: _find_splits(siblings, mentions, {(), *generic})
            for parent, siblings in children.items()
        }
        splits = {
            directory: split
            for directory in directories
            for depth, name in enumerate(directory)
            if (split := by_parent[directory[:depth]].get(name))
        }
        return {} if len({splits.get(directory) for directory in directories}) == 1 else splits

    return _deduplicate(map(assign_splits, _enumerate_subsets(qualifiers)))


def enumerate_people(directories: Collection[Directory]) -> Iterator[dict[Directory, str]]:
    """Yields each possible assignment of directories to people, including the empty one.

    The guess was, for each directory, whether its subdirectories were something other than people.
    A person was the highest directory that was not skipped in that way.
    """

    def remove_digits(parent: Directory) -> Directory:
        return tuple(re.sub(r"\d", "", name) for name in parent)

    def assign_people(
        classify: Callable[[Directory], Hashable], skipped: Collection[Hashable]
    ) -> dict[Directory, str]:
        people = {}
        for directory in directories:
            kept = (
                name for n, name in enumerate(directory) if classify(directory[:n]) not in skipped
            )
            name = _REPEAT_SUFFIX.sub("", next(kept, ""))
            if name and name.lower() not in _UNASSIGNED:
                people[directory] = name
        return people

    parents = sorted({directory[:n] for directory in directories for n in range(len(directory))})
    max_depth = max(map(len, directories), default=0)
    by_depth = (assign_people(len, range(depth)) for depth in range(max_depth + 1))
    # In an uneven tree, the guess could differ between parents of the same depth.
    by_parent = (
        assign_people(classify, skipped)
        for classify in (remove_digits, tuple)
        for skipped in _enumerate_subsets(list(dict.fromkeys(map(classify, parents))))
    )
    return _deduplicate(chain(by_depth, by_parent))


def find_clips(directories: Collection[Directory]) -> dict[Directory, str]:
    """Returns the video of each directory. Its frames shared a split where no person was found."""
    clips = {
        directory: "/".join(directory[: depth + 1])
        for directory in directories
        for depth, name in enumerate(directory)
        if _CLIP.fullmatch(name)
    }
    return clips if len(set(clips.values())) >= 3 else {}


def _find_splits(
    siblings: set[str],
    all_mentions: dict[str, tuple[str, tuple[str, ...]]],
    generic: set[tuple[str, ...]],
) -> dict[str, str]:
    mentions = {name: all_mentions[name] for name in siblings & all_mentions.keys()}
    splits_by_words = defaultdict(set)
    for split, other_words in mentions.values():
        splits_by_words[other_words].add(split)
    generic_splits = {split for split, other_words in mentions.values() if other_words in generic}
    if len(generic_splits) < 2 and (len(siblings) > 4 or generic_splits == {"val"}):
        generic = set()
    splits = {
        name: split
        for name, (split, other_words) in mentions.items()
        if other_words in generic or len(splits_by_words[other_words]) > 1
    }
    if "train" in splits.values():
        held_out = "val" if "test" in splits.values() else "test"
        splits |= {
            name: held_out for name in siblings if name.lower() in ("eval", "evaluation", "holdout")
        }
    return splits


def _enumerate_subsets(items: Sequence[T]) -> list[tuple[T, ...]]:
    """Returns every subset, or only the full and the empty one if there are too many."""
    if len(items) > _MAX_CHOICES:
        return [tuple(items), ()]
    return [subset for size in range(len(items), -1, -1) for subset in combinations(items, size)]


def _deduplicate(readings: Iterator[T]) -> Iterator[T]:
    seen: list[T] = []
    for reading in readings:
        if reading not in seen:
            seen.append(reading)
            yield reading
