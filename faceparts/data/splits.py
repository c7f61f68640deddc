"""Splits records into train, val and test, so that no person or photo is in two of them."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from faceparts.data.records import Record
from faceparts.errors import UserError

SPLITS = ("train", "val", "test")
EXCLUDED = ""  # the split of a copy whose photo is held out under another name
_MAX_IDENTITIES_PER_PHOTO = 3  # a photo listed under more is a placeholder image
_MIN_RELATIVE_SIZE = 0.75  # to which duplicates may shrink val or test before it is refilled


def get_person(record: Record) -> str:
    """Returns the key by which a record is split: its identity, or else its group or its file."""
    return (record.group or record.file) if record.identity is None else record.identity


def hash_text(text: str) -> int:
    """Returns a 63-bit hash that is the same on every machine."""
    return int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:8]) >> 1


def assign_splits(records: Iterable[Record], val_share: float, test_share: float) -> dict[str, str]:
    """Returns each person's split: the prescribed one, or else one independent of the run's seed."""
    prescribed: dict[str, str] = {}
    people = set()
    for record in records:
        person = get_person(record)
        people.add(person)
        if record.split and prescribed.setdefault(person, record.split) != record.split:
            raise UserError(
                f"Identity {person!r} is in both {prescribed[person]} and {record.split} "
                f"({record.file}). Splits must not share a person: keep them in one, or name "
                "no splits."
            )
    shuffled = sorted(people, key=lambda person: (hash_text(person.casefold()), person))
    splits = dict.fromkeys(shuffled, "train") | prescribed

    def move_people(candidates: list[str], fraction: float, split: str) -> None:
        count = max(round(fraction * len(candidates)), fraction > 0)
        keep_one = fraction < 1  # the train split needs at least one person
        splits.update(
            dict.fromkeys(candidates[: max(min(count, len(candidates) - keep_one), 0)], split)
        )

    if "test" not in prescribed.values():
        move_people([person for person in shuffled if person not in prescribed], test_share, "test")
    if "val" not in prescribed.values():
        move_people([person for person in shuffled if splits[person] == "train"], val_share, "val")
    return splits


def assign_row_splits(
    records: list[Record], photo_ids: np.ndarray, val_share: float, test_share: float
) -> np.ndarray:
    """Returns [N] each record's split as `assign` gives it, with duplicate photos kept together.

    Args:
        records: The N records.
        photo_ids: [N] integers that are equal for copies of one photo.
        val_share: The fraction of the training people who are held out for validation.
        test_share: The fraction of the people who are tested.
    """
    split_by_person = assign_splits(records, val_share, test_share)
    duplicates = _find_duplicate_rows(photo_ids)
    components = _find_components(
        {get_person(records[row]) for row in rows}
        for rows in duplicates
        if len({records[row].identity for row in rows}) <= _MAX_IDENTITIES_PER_PHOTO
    )
    prescribed = {get_person(record) for record in records if record.split}
    _unify_splits(components, split_by_person, prescribed, {"test": test_share, "val": val_share})
    split = np.array([split_by_person[get_person(record)] for record in records], "U5")
    for rows in duplicates:  # where the data prescribe different splits, keep the held-out copy
        kept = max(split[rows], key=SPLITS.index)
        split[rows] = np.where(split[rows] == kept, kept, EXCLUDED)
    return split


def _find_duplicate_rows(photo_ids: np.ndarray) -> list[list[int]]:
    """Returns the rows of each photo that has more than one."""
    rows = defaultdict(list)
    for row in np.flatnonzero(np.bincount(photo_ids)[photo_ids] > 1).tolist():
        rows[photo_ids[row]].append(row)
    return list(rows.values())


def _find_components(owners: Iterable[set[str]]) -> list[set[str]]:
    """Returns the sets of people who share a photo, directly or transitively."""
    disjoint_set = DisjointSet()
    for first, *others in owners:
        for person in others:
            disjoint_set.add(first)
            disjoint_set.add(person)
            disjoint_set.merge(first, person)
    return list(disjoint_set.subsets())


def _unify_splits(
    components: list[set[str]],
    split_by_person: dict[str, str],
    prescribed: set[str],
    fractions: dict[str, float],
) -> None:
    """Assigns one split to each component that spans several, and moves nobody else.

    It is the earliest in `SPLITS`, so that a run which trained on one copy can still be tested.
    """
    sizes = Counter(split_by_person.values())  # a component will count as one person
    movable = []
    for component in components:
        current_splits = {split_by_person[person] for person in component}
        prescribed_splits = {split_by_person[person] for person in component & prescribed}
        sizes.subtract(split_by_person[person] for person in component)
        split = min(prescribed_splits or current_splits, key=SPLITS.index)
        sizes[split] += 1
        split_by_person.update(dict.fromkeys(component - prescribed, split))
        if len(current_splits) > 1 and not prescribed_splits and split == "train":
            movable.append(component)
    movable.sort(key=lambda component: hash_text(min(component)))
    fixed_splits = {split_by_person[person] for person in prescribed}
    person_count = sizes.total()
    for split, fraction in fractions.items():
        target_size = max(round(fraction * person_count), fraction > 0)
        if split not in fixed_splits and sizes[split] < _MIN_RELATIVE_SIZE * target_size:
            while movable and sizes[split] < target_size and sizes["train"] > 1:
                split_by_person.update(dict.fromkeys(movable.pop(), split))
                sizes.update({split: 1, "train": -1})
        person_count -= sizes[split]
