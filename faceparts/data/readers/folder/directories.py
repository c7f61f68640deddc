"""Reads splits and groups from the directory tree.

A group is a set of images that must stay in one split. Apart from split names, only the tree's
structure is used, never the meaning of a name.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from faceparts.data.readers.folder import names
from faceparts.data.readers.folder.related_names import MIN_GROUPS, Groups, merge_related_names
from faceparts.errors import UserError

Directory = tuple[str, ...]  # the components of its path from the root

_MAX_SPLIT_SIBLINGS = 4  # among more directories, one called `test` or `Val` is not a split
_MAX_GRID_DIRECTORIES = 9
_MIN_GRID_DENSITY = 0.8  # fraction of the (directory, file name) combinations that exist


class Layout(NamedTuple):
    """A parsed `--data.layout`.

    Attributes:
        level: Depth of the directories that group images, not counting split directories.
            None if no directory does.
        is_person: Whether each of those directories is one person.
    """

    level: int | None
    is_person: bool


def parse_layout(layout: str) -> Layout:
    """Parses a path of roles, such as `any/person`."""
    roles = layout.replace("\\", "/").strip("/").split("/")
    levels = [level for level, role in enumerate(roles) if role != "any"]
    if len(levels) > 1 or not set(roles) <= {"any", "person", "group"}:
        raise UserError(
            f"--data.layout is {layout!r}, but must give each directory level's role: at most one "
            "of person and group, and any for the other levels. Examples: person, any/person, any."
        )
    return Layout(levels[0] if levels else None, "person" in roles)


def get_directory(file: str) -> Directory:
    return tuple(file.split("/")[:-1])


def is_under_root(file: str) -> bool:
    """Returns False for the absolute and `../` paths that a table may contain."""
    return not file.startswith(("/", "../")) and file[1:3] != ":/"


class DirectoryTree:
    """The directories of a data set's images.

    Args:
        root: The data set's directory, for error messages.
        files: The images' paths relative to `root`.
    """

    def __init__(self, root: Path, files: Iterable[str]) -> None:
        self._root = root
        self._file_names: dict[Directory, list[str]] = defaultdict(list)
        for file in dict.fromkeys(files):
            self._file_names[get_directory(file)].append(file.rpartition("/")[2])
        children: dict[Directory, set[str]] = defaultdict(set)
        for directory in self._file_names:
            if is_under_root("/".join([*directory, ""])):
                for depth, name in enumerate(directory):
                    children[directory[:depth]].add(name)
        self._split_directories = {
            (*parent, name): split
            for parent, siblings in children.items()
            for name, split in _find_split_names(siblings).items()
        }
        # Each directory's path without the components that name a split.
        self._paths = {
            directory: tuple(
                name
                for depth, name in enumerate(directory, 1)
                if directory[:depth] not in self._split_directories
            )
            for directory in self._file_names
        }

    def find_splits(self) -> dict[Directory, str]:
        """Returns each directory's split. Empty if one split would contain every image."""
        splits = {
            directory: split
            for directory in self._file_names
            for depth in range(1, len(directory) + 1)
            if (split := self._split_directories.get(directory[:depth]))
        }
        return {} if len({splits.get(directory) for directory in self._paths}) == 1 else splits

    def get_groups(self, layout: Layout) -> dict[Directory, str]:
        """Returns each directory's group under the layout that the user stated."""
        if (level := layout.level) is None:
            return {}
        for directory, path in self._paths.items():
            if len(path) <= level:
                file = "/".join([*directory, self._file_names[directory][0]])
                raise UserError(
                    f"--data.layout needs {level + 1} directory level(s) above each image, but "
                    f"{self._root / file} has {len(path)}. Split directories, such as train/, do "
                    "not count."
                )
        spellings = names.unify_spellings(path[level] for path in self._paths.values())
        return {directory: spellings[path[level]] for directory, path in self._paths.items()}

    def infer_groups(self) -> Groups[Directory]:
        """Groups the images by the highest level at which the tree branches.

        Images directly in the directory that contains the whole data set have no group.

        Raises:
            UserError: If a lower level, or the file names, could be the people instead.
        """
        level = 0
        while len(self._get_names(level)) == 1 and self._get_names(level + 1):
            level += 1
        levels = zip(*self._paths.values(), strict=False)
        common_path = tuple(shared[0] for shared in takewhile(lambda n: len(set(n)) == 1, levels))
        directory_names = {
            directory: path[: level + 1][-1]
            for directory, path in self._paths.items()
            if path != common_path
        }
        merged = merge_related_names(directory_names.values())
        groups = {directory: merged.names[name] for directory, name in directory_names.items()}
        group_names = set(groups.values())
        if len(group_names) == sum(len(self._file_names[directory]) for directory in groups):
            return Groups({}, False)  # one image per directory, so nothing is grouped
        lower_levels = range(level + 1, max(map(len, self._paths.values())))
        for lower_level in lower_levels:
            self._require_nested(groups, level, lower_level)
        self._require_no_file_grid(groups, level)
        has_subgroups = any(len(self._get_names(n)) > len(group_names) for n in lower_levels)
        return Groups(groups, merged.may_be_people and not has_subgroups)

    def _get_names(self, level: int) -> set[str]:
        return {path[level] for path in self._paths.values() if len(path) > level}

    def _require_nested(self, groups: dict[Directory, str], level: int, lower_level: int) -> None:
        """Rejects a lower level that could be the people, unless the groups keep them apart."""
        pairs = {
            (group, names.normalize_identity(self._paths[directory][lower_level]))
            for directory, group in groups.items()
            if len(self._paths[directory]) > lower_level
        }
        name_count = len({name for _, name in pairs})
        group_names = set(groups.values())
        if name_count >= MIN_GROUPS and (name_count < len(pairs) or len(group_names) < MIN_GROUPS):
            raise UserError(
                f"In {self._root}, the people may be the directories {format_examples(group_names)} "
                f"or the directories {format_examples(self._get_names(lower_level))} below them, "
                "and no split keeps both apart. Add --data.layout "
                f"{_format_layout(level, 'person')} for the first, or --data.layout "
                f"{_format_layout(lower_level, 'person')} for the second. If neither are people, "
                f"add --data.layout {_format_layout(level, 'group')}."
            )

    def _require_no_file_grid(self, groups: dict[Directory, str], level: int) -> None:
        """Rejects a few directories that all hold the same long list of file names.

        `smiling/017.jpg` and `ann/017.jpg` have the same structure. Numbered directories of
        numbered files are exempt, since that is how subjects and videos are usually stored.
        """
        group_names = set(groups.values())
        if not MIN_GROUPS <= len(group_names) <= _MAX_GRID_DIRECTORIES:
            return
        pairs = {
            (group, os.path.splitext(file_name)[0])
            for directory, group in groups.items()
            for file_name in self._file_names[directory]
        }
        stems = {stem for _, stem in pairs}
        is_grid = len(pairs) >= _MIN_GRID_DENSITY * len(group_names) * len(stems)
        is_numbered = all(re.search(r"\d", name) for name in group_names | stems)
        if is_grid and len(stems) >= 2 * len(group_names) and not is_numbered:
            raise UserError(
                f"In {self._root}, the directories {format_examples(group_names)} hold the same "
                f"file names {format_examples(stems)}, so either may be the people. Add "
                f"--data.layout {_format_layout(level, 'person')} if each directory is one person. "
                "Otherwise add a labels.csv with the columns file and identity, or --data.layout "
                f"{_format_layout(level, 'group')} to keep each directory in one split."
            )


def format_examples(values: Collection[str]) -> str:
    return f"({', '.join(sorted(values)[:3])}{', ...' if len(values) > 3 else ''})"


def _format_layout(level: int, role: str) -> str:
    return "any/" * level + role


def _find_split_names(siblings: Collection[str]) -> dict[str, str]:
    """Returns the splits among sibling directories.

    `lfw_val` beside `lfw_train` is a split, but `Val_Kilmer` among people is not.
    """
    mentions = {
        name: (split, other_words)
        for name, (split, other_words) in zip(
            siblings, map(names.parse_split_name, siblings), strict=True
        )
        if split
    }
    split_counts = Counter(other_words for _, other_words in set(mentions.values()))
    exact_splits = {split for split, other_words in mentions.values() if not other_words}
    mentioned_splits = {split for split, _ in mentions.values()}
    is_short_list = len(siblings) <= _MAX_SPLIT_SIBLINGS or len(mentions) == len(siblings)
    # `val` alone is not enough, since Val and Dev are also first names.
    accept_all = (is_short_list and mentioned_splits != {"val"}) or len(exact_splits) > 1
    splits = {
        name: split
        for name, (split, other_words) in mentions.items()
        if accept_all or split_counts[other_words] > 1
    }
    if "train" in splits.values():
        held_out = "val" if "test" in splits.values() else "test"
        splits |= {
            name: held_out for name in siblings if name.lower() in ("eval", "evaluation", "holdout")
        }
    return splits
