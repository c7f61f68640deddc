"""Maps a table's columns to labels, under any of each label's usual header names."""

import logging
import re
from collections import Counter

from faceparts.data.readers.folder import names
from faceparts.data.readers.folder.related_names import MIN_GROUPS
from faceparts.errors import UserError
from faceparts.io.spreadsheet import Spreadsheet

FILE_COLUMNS = tuple(
    """file filename file_name filepath file_path path image image_path image_file image_name
    image_filename img img_path img_name image_id photo picture""".split()
)
_MASK_COLUMNS = (
    "mask mask_path mask_file mask_filename mask_file_name mask_name segmentation".split()
)
_PART_MASK_COLUMNS = ("part_mask", "part_mask_path", "part_mask_file", "parts_mask", "partmask")
_LIGHT_COLUMNS = ("light", "lighting", "illumination")
_YAW_COLUMN = re.compile(
    r"((head|pose|face)_)*yaw(_angle)?(_in)?(_(?P<unit>deg|rad)(rees?|ians?)?)?"
)
# Headers by which a table states who is in each photo, alone or with one of `_ID_WORDS`.
_IDENTITY_WORDS = frozenset("identity subject subj person participant patient".split())
_ID_WORDS = frozenset("id name no nr num number code label idx index".split())
# Headers of columns that may hold people, but also classes, annotators or anything else.
_AMBIGUOUS_WORDS = frozenset(
    """individual volunteer speaker actor celebrity celeb user student employee member player
    artist pid who persona personne sujet proband""".split()
)
_AMBIGUOUS_COLUMN = re.compile(r"(.+_)?(id|name)|label|class|model|target")
_TRUE_CELLS, _FALSE_CELLS = ("1", "true", "yes"), ("0", "false", "no")
_SPLIT_CODES = {
    "partition": {"0": "train", "1": "val", "2": "test"},  # as in CelebA
    "is_train": dict.fromkeys(_TRUE_CELLS, "train") | dict.fromkeys(_FALSE_CELLS, "test"),
    "is_test": dict.fromkeys(_TRUE_CELLS, "test") | dict.fromkeys(_FALSE_CELLS, "train"),
}

# Each box format, and its columns without a prefix such as `bbox_`.
_BOX_FORMATS = [
    (box_format, columns.split())
    for box_format, spellings in {
        "corners": "xmin ymin xmax ymax, x_min y_min x_max y_max, left top right bottom, "
        "x0 y0 x1 y1, x1 y1 x2 y2, x_1 y_1 x_2 y_2",
        "size": "x y w h, x y width height, left top width height, x1 y1 w h, x1 y1 width height, "
        "x_1 y_1 width height, xmin ymin width height",
        "centre": "cx cy w h, x_center y_center width height, center_x center_y width height",
    }.items()
    for columns in spellings.split(",")
]
_BOX_PREFIXES = ("box_", "bbox_", "face_", "bb_", "")
_LANDMARK_COLUMN = re.compile(r"(?:landmark|lm|kp|pt)?_?(?:([xy])_?(\d+)|(\d+)_?([xy]))")
_CELEBA_LANDMARKS = ("lefteye", "righteye", "nose", "leftmouth", "rightmouth")
_COORDINATE_UNITS = {"px": "px", "percent": "percent", "pct": "percent"}
# The columns that identify a table written by `predict`.
_PREDICTION_COLUMNS = {"status", "box_x", "parts"}, {"status", "box_x", "views"}

log = logging.getLogger(__name__)


class Columns:
    """The column, or the list of columns, that holds each label. Empty if the table has none.

    Args:
        spreadsheet: The table.
        person_column: How to treat columns that may or may not name people. None makes the one
            whose values repeat the `group`. A column's name makes that column the `identity`.
            The empty string ignores them.

    Attributes:
        box_unit: `px` or `percent` if the headers state it, or else None. So is `landmark_unit`.
        split_aliases: The split that each value of the `split` column denotes.
    """

    def __init__(self, spreadsheet: Spreadsheet, person_column: str | None = None) -> None:
        self._spreadsheet = spreadsheet
        self._unused = [name for name in spreadsheet.columns if name and name != spreadsheet.key]
        self.file = spreadsheet.key
        self.mask, self.light = self._take_first(*_MASK_COLUMNS), self._take_first(*_LIGHT_COLUMNS)
        self.part_mask = self._take_first(*_PART_MASK_COLUMNS)
        self.yaw = self._take_first("yaw", *filter(_YAW_COLUMN.fullmatch, self._unused))
        self.yaw_unit = match["unit"] if (match := _YAW_COLUMN.fullmatch(self.yaw)) else None
        self.box_format, self.box = self._take_box()
        self.landmarks = self._take_landmarks()
        self.box_unit = "px" if is_prediction_table(spreadsheet) else self._get_unit(self.box)
        self.landmark_unit = self._get_unit(self.landmarks)
        self.split_aliases = dict(names.SPLIT_ALIASES)
        self.split = self._take_first("split")
        self.identity = self._take_first("identity", person_column or "")
        self.group = ""
        if self._unused and not (self.split and self.identity):
            cells = self._read_undecided_columns()
            self.split = self.split or self._take_split(cells)
            cells = {name: cells[name] for name in self._unused if any(cells.get(name, ()))}
            self.identity = self.identity or self._take_agreeing(
                {name: column for name, column in cells.items() if _is_identity_column(name)}
            )
            if not self.identity and person_column is None:
                self.group = self._take_agreeing(
                    {
                        name: column
                        for name, column in cells.items()
                        if may_name_people(name) and _has_repeating_values(column)
                    }
                )

    @property
    def labels(self) -> set[str]:
        """The labels that the table provides."""
        labels = "identity group split yaw light mask part_mask box landmarks".split()
        return {label for label in labels if getattr(self, label)}

    def log_unused_columns(self) -> None:
        if unused := [name for name in self._unused if name not in FILE_COLUMNS]:
            log.warning(
                "%s: ignoring the columns %s.", self._spreadsheet.path, ", ".join(unused[:20])
            )

    def _take_first(self, *candidates: str) -> str:
        name = next((name for name in candidates if name in self._unused), "")
        if name:
            self._unused.remove(name)
        return name

    def _index_without_units(self) -> dict[str, str]:
        """Maps `box_x` to the unused column `box_x_px`, and so on."""
        index: dict[str, str] = {}
        for name in self._unused:
            key = "_".join(word for word in name.split("_") if word not in _COORDINATE_UNITS)
            index.setdefault(key, name)
        return index

    def _get_unit(self, columns: list[str]) -> str | None:
        units = {
            next(filter(None, map(_COORDINATE_UNITS.get, name.split("_"))), None)
            for name in columns
        }
        if "percent" in units and len(units) > 1:
            raise UserError(
                f"{self._spreadsheet.path}: only some of the columns {', '.join(columns[:10])} are "
                "marked as percent. Give them one unit."
            )
        return next(filter(None, units), None)

    def _take_box(self) -> tuple[str, list[str]]:
        available = self._index_without_units()
        has_landmarks = sum(bool(_LANDMARK_COLUMN.fullmatch(name)) for name in available) > 4
        for prefix in _BOX_PREFIXES:
            for box_format, suffixes in _BOX_FORMATS:
                keys = [prefix + suffix for suffix in suffixes]
                are_landmarks = has_landmarks and any(map(_LANDMARK_COLUMN.fullmatch, keys))
                if available.keys() >= set(keys) and not are_landmarks:
                    return box_format, [self._take_first(available[key]) for key in keys]
        if partial := [name for name in available if re.fullmatch(r"b?box(_[xywh]\w*)?", name)]:
            raise UserError(
                f"{self._spreadsheet.path} has {partial[0]}, but a box needs the four columns "
                "box_x, box_y, box_w and box_h."
            )
        return "", []

    def _take_landmarks(self) -> list[str]:
        """Returns x and y of each landmark, numbered from 0 or 1, or named as in CelebA."""
        available = self._index_without_units()
        numbered = {}
        for key, name in available.items():
            if match := _LANDMARK_COLUMN.fullmatch(key):
                numbered[int(match[2] or match[3]), match[1] or match[4]] = name
        if not numbered:
            by_letters = {key.replace("_", ""): name for key, name in available.items()}
            named = [
                by_letters.get(point + axis, "") for point in _CELEBA_LANDMARKS for axis in "xy"
            ]
            return [self._take_first(name) for name in named] if all(named) else []
        first_index = min(min(numbered)[0], 1)
        expected = [(first_index + n, axis) for n in range(len(numbered) // 2) for axis in "xy"]
        if set(numbered) != set(expected):
            raise UserError(
                f"{self._spreadsheet.path}: landmarks need the columns x0, y0, x1, y1 and so on, "
                "with none missing."
            )
        return [self._take_first(numbered[key]) for key in expected]

    def _read_undecided_columns(self) -> dict[str, list[str]]:
        """Returns the cells of the columns whose role depends on their values."""
        rows = self._spreadsheet.iterate_rows()
        first_row = next(rows, (0, {}))[1]
        cells = {
            name: [first_row.get(name, "")]
            for name in self._unused
            if may_name_people(name)
            or name in _SPLIT_CODES
            or first_row.get(name, "").lower() in names.SPLIT_ALIASES
        }
        for _, row in rows if cells else ():
            for name, column in cells.items():
                column.append(row.get(name, ""))
        return cells

    def _take_split(self, cells: dict[str, list[str]]) -> str:
        for name, column in cells.items():
            aliases = names.SPLIT_ALIASES | _SPLIT_CODES.get(name, {})
            # A majority suffices, so that a typo is reported and does not hide the column.
            if 2 * sum(cell.lower() in aliases for cell in column) > len(column):
                self.split_aliases = aliases
                return self._take_first(name)
        return ""

    def _take_agreeing(self, cells: dict[str, list[str]]) -> str:
        """Takes the first of these columns, which must all partition the rows in the same way."""
        first = next(iter(cells), "")
        for name, column in cells.items():
            pair_count = len(set(zip(cells[first], column, strict=True)))
            if pair_count > min(len(set(cells[first])), len(set(column))):
                raise UserError(
                    f"{self._spreadsheet.path}: the columns {first} and {name} may each say who is "
                    "in a photo, but differ. Rename the right one to identity. If neither does, "
                    "rename them or add --data.layout."
                )
        return self._take_first(first)


def is_prediction_table(spreadsheet: Spreadsheet) -> bool:
    return any(columns.issubset(spreadsheet.columns) for columns in _PREDICTION_COLUMNS)


def may_name_people(column: str) -> bool:
    """Returns whether the header states, or allows, that the column says who is in each photo."""
    return _consists_of(column, _IDENTITY_WORDS | _AMBIGUOUS_WORDS) or bool(
        _AMBIGUOUS_COLUMN.fullmatch(column)
    )


def _is_identity_column(column: str) -> bool:
    return _consists_of(column, _IDENTITY_WORDS)


def _consists_of(column: str, nouns: frozenset[str]) -> bool:
    words = {re.sub(r"(?<=..)(id|name)$", "", word) for word in names.extract_words(column)}
    return bool(words & nouns) and words <= nouns | _ID_WORDS


def _has_repeating_values(cells: list[str]) -> bool:
    """False for a yes-or-no column and for row numbers, neither of which can be the people."""
    counts = Counter(filter(None, cells))
    return MIN_GROUPS <= len(counts) < counts.total()
