"""Decides which images must share a split, from the tables, `--data.layout` and the directories."""

import logging
from collections import defaultdict
from dataclasses import replace

from scipy.cluster.hierarchy import DisjointSet

from faceparts.data.readers.folder import names
from faceparts.data.readers.folder.directories import (
    DirectoryTree,
    Layout,
    format_examples,
    get_directory,
)
from faceparts.data.readers.folder.related_names import MIN_GROUPS, Groups
from faceparts.data.records import Record
from faceparts.errors import UserError

log = logging.getLogger(__name__)


def apply_layout(records: list[Record], tree: DirectoryTree, layout: Layout) -> list[Record]:
    """Returns the records with the identities or groups that `--data.layout` states."""
    by_directory = tree.get_groups(layout)
    groups = [by_directory.get(get_directory(record.file)) for record in records]
    if not records[0].identity:
        return _label_records(records, groups, as_identities=layout.is_person)
    identities: dict[str, str | None] = {}
    for record, group in zip(records, groups, strict=True):
        if group and identities.setdefault(group, record.identity) != record.identity:
            raise UserError(
                f"--data.layout groups the images of the directory {group!r}, but the label table "
                f"gives them the identities {identities[group]!r} and {record.identity!r} "
                f"({record.file}). Remove the option, or fix the table."
            )
    return records


def infer_people(records: list[Record], tree: DirectoryTree | None) -> list[Record]:
    """Groups records that have no identity, so that no reading of the data leaks a person.

    Args:
        records: Each `group` is the cell of a column that may or may not name people.
        tree: The directories, or None if the user said that they are not people.

    Returns:
        The records with each group as their `identity` if it may be one person, or else as their
        `group`.
    """
    directories = tree.infer_groups() if tree else Groups({}, False)
    groups = [directories.names.get(get_directory(record.file)) for record in records]
    may_be_people = directories.may_be_people
    if any(record.group for record in records):
        groups, may_be_people = _merge_with_column(records, groups)
    _require_one_split(records, groups)
    if group_names := set(filter(None, groups)):
        log.info(
            "Keeping each of %s groups of images %s in one split. If each is one person, say so "
            "with --data.layout or an identity column. To split by image, add --data.layout any.",
            f"{len(group_names):,}",
            format_examples(group_names),
        )
    return _label_records(records, groups, as_identities=may_be_people)


def _label_records(
    records: list[Record], groups: list[str | None], as_identities: bool
) -> list[Record]:
    return [
        replace(record, identity=group, group=None)
        if as_identities
        else replace(record, group=group)
        for record, group in zip(records, groups, strict=True)
    ]


def _merge_with_column(
    records: list[Record], directory_groups: list[str | None]
) -> tuple[list[str | None], bool]:
    """Returns the finest groups that split neither a directory nor a value of the column.

    The second result is whether the two agree, so that each group may be one person.
    """
    spellings = names.unify_spellings(record.group for record in records if record.group)
    keys = [
        [
            (source, name)
            for source, name in (
                ("column", spellings.get(record.group or "")),
                ("directory", group),
            )
            if name
        ]
        for record, group in zip(records, directory_groups, strict=True)
    ]
    components = DisjointSet(key for record_keys in keys for key in record_keys)
    for record_keys in filter(None, keys):
        components.merge(record_keys[0], record_keys[-1])
    subsets = components.subsets()
    values = set(spellings.values())
    if len(subsets) < min(MIN_GROUPS, len(values)):
        raise UserError(
            f"The people may be the label table's values {format_examples(values)} or the "
            f"directories {format_examples(set(filter(None, directory_groups)))}, and no split "
            "keeps both apart. Rename the column to identity if it names people. Otherwise add "
            "--data.layout, such as person if each directory is one person, or any to split by image."
        )
    group_names: dict[tuple[str, str], str] = {}
    is_one_to_one = True
    for subset in subsets:
        is_one_to_one &= len({source for source, _ in subset}) == len(subset)
        group_names |= dict.fromkeys(subset, min(subset)[1])
    return [group_names[key[0]] if key else None for key in keys], is_one_to_one


def _require_one_split(records: list[Record], groups: list[str | None]) -> None:
    files_by_split: dict[str, dict[str, str]] = defaultdict(dict)
    for record, group in zip(records, groups, strict=True):
        if group and record.split:
            files = files_by_split[group]
            files.setdefault(record.split, record.file)
            if len(files) > 1:
                raise UserError(
                    f"The directory or label {group!r} is in both {' and '.join(files)} "
                    f"({' and '.join(files.values())}). If it is a person, keep them in one split. "
                    "If not, add --data.layout any, or an identity column to labels.csv."
                )
