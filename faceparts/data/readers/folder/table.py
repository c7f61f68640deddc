"""Converts the rows of one label table to records."""

import os
import posixpath
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import product
from pathlib import Path, PureWindowsPath

import numpy as np

from faceparts.data.readers.folder import names, units
from faceparts.data.readers.folder.columns import FILE_COLUMNS, Columns
from faceparts.data.records import Record
from faceparts.errors import UserError
from faceparts.geometry import Box
from faceparts.io.spreadsheet import Row, Spreadsheet, open_spreadsheets


def _normalize_path(path: str) -> str:
    """Returns a key that survives what a table or a file system does to a path.

    That is its letter case and Unicode form, the spaces around it, and the escapes that stand for
    bytes that are not UTF-8.
    """
    escaped = path.encode(errors="backslashreplace").decode()
    components = unicodedata.normalize("NFKC", escaped).casefold().split("/")
    return "/".join(component.strip() for component in components)


class FileResolver:
    """Resolves a table's cell to a file, as Windows and macOS would, or by the end of its path.

    Args:
        root: The directory that the paths are relative to.
        images: The paths of all images, including masks.
        photos: The paths of the images that are photos.
    """

    def __init__(self, root: Path, images: list[str], photos: list[str]) -> None:
        self.root, self._images, self._photos = root, set(images), photos

    def find(self, cell: str, directories: Iterable[str], is_photo: bool = True) -> str | None:
        """Returns the path that `cell` names, or None if it matches no file or several.

        Args:
            cell: A path as a table has it.
            directories: The directories under the root that `cell` may be relative to.
            is_photo: Whether `cell` names a photo. Only a photo is matched by its path's end.
        """
        # A backslash is a character of the name on POSIX, and a separator on Windows.
        spellings = dict.fromkeys((cell, cell.replace("\\", "/")))
        for directory, spelling in product(directories, spellings):
            path = os.path.normpath(os.path.join(directory, spelling)).replace(os.sep, "/")
            if path in self._images or os.path.isfile(os.path.join(self.root, path)):
                return path
        return next(filter(None, (self._match(spelling, is_photo) for spelling in spellings)), None)

    def _match(self, cell: str, is_photo: bool) -> str | None:
        components = _normalize_path(posixpath.normpath(cell)).split("/")
        # A path from another machine, or one that starts with the root's own name.
        has_prefix = (
            PureWindowsPath(cell).anchor or _normalize_path(self.root.name) in components[:-1]
        )
        for start in range(len(components) if has_prefix else 1):
            key = "/".join(components[start:])
            if file := self._by_path.get(key):
                return file
            if is_photo and not start and (file := self._by_path_suffix.get(key)):
                return file
        return None

    @cached_property
    def _by_path(self) -> dict[str, str | None]:
        return _index_unique((_normalize_path(file), file) for file in self._images)

    @cached_property
    def _by_path_suffix(self) -> dict[str, str | None]:
        """Each photo by its path without any leading directories, with and without its extension."""
        paths = ((_normalize_path(file).split("/"), file) for file in self._photos)
        suffixes = (
            ("/".join(components[start:]), file)
            for components, file in paths
            for start in range(len(components))
        )
        return _index_unique(
            (key, file) for suffix, file in suffixes for key in (suffix, suffix.rpartition(".")[0])
        )


def _index_unique(pairs: Iterable[tuple[str, str]]) -> dict[str, str | None]:
    """Maps each key to its file, or to None if several files have that key."""
    index: dict[str, str | None] = {}
    for key, file in pairs:
        index[key] = file if index.get(key, file) == file else None
    return index


class Table:
    """A spreadsheet with its columns identified.

    Args:
        spreadsheet: The rows.
        person_column: See `Columns`.

    Attributes:
        duplicate_count: The number of rows that `read_records` dropped as exact repeats.
    """

    def __init__(self, spreadsheet: Spreadsheet, person_column: str | None) -> None:
        self.spreadsheet, self.columns = spreadsheet, Columns(spreadsheet, person_column)
        spreadsheet.infer_decimal_mark(
            [self.columns.yaw, *self.columns.box, *self.columns.landmarks]
        )
        self.duplicate_count = 0

    def read_records(
        self, files: FileResolver, directories: list[str], require_files: bool
    ) -> list[Record]:
        """Returns a record for each face, with yaw in degrees.

        Args:
            files: Resolves the table's paths.
            directories: The directories that those paths may be relative to.
            require_files: Whether a row that names an unknown file is an error, or is skipped.
        """
        self.columns.log_unused_columns()
        records = []
        first_rows: dict[tuple[str, Box | None], tuple[int, int]] = {}
        line_without_identity = 0
        for line, row in self.spreadsheet.iterate_rows():
            if not require_files and not files.find(row.get(self.columns.file, ""), directories):
                continue
            record = self._parse_record(line, row, files, directories)
            line_without_identity = line_without_identity or (0 if record.identity else line)
            labels_hash = _hash_labels(record)
            first_line, first_hash = first_rows.setdefault(
                (record.file, record.box), (line, labels_hash)
            )
            if first_line == line:
                records.append(record)
            elif first_hash == labels_hash:
                self.duplicate_count += 1
            else:
                cause = f"{record.file} has other labels on line {first_line}"
                raise self.spreadsheet.build_error(line, cause)
        # Merged cells are exported like this.
        if line_without_identity and any(record.identity for record in records):
            raise self.spreadsheet.build_error(
                line_without_identity,
                "the identity is empty, so this person could be in two splits. Fill it in every "
                "row, or in none",
            )
        if require_files and not records:
            raise UserError(f"{self.spreadsheet.path} has no rows under its header.")
        self._reject_percentages(records, files.root)
        return units.convert_to_degrees(records, self.columns.yaw_unit, self.spreadsheet.path)

    def get_file_cell(self, line: int, row: Row) -> str:
        if self.columns.file not in row:
            raise self.spreadsheet.build_error(line, f"the {self.columns.file} cell is empty")
        return row[self.columns.file]

    def parse_box(self, line: int, row: Row) -> Box | None:
        """Returns the row's box, in pixels or in fractions of the photo."""
        columns = self.columns
        if not (numbers := self._parse_coordinates(line, row, columns.box, columns.box_unit)):
            return None
        box = units.build_box(columns.box_format, numbers)
        if min(box.width, box.height) <= 0:
            minimum = " and ".join(columns.box[:2]) if columns.box_format == "corners" else 0
            raise self.spreadsheet.build_error(
                line, f"{' and '.join(columns.box[2:])} must be above {minimum}"
            )
        return box

    def _reject_percentages(self, records: list[Record], root: Path) -> None:
        columns, path = self.columns, self.spreadsheet.path
        if not columns.box_unit and (boxed := [record for record in records if record.box]):
            corners = units.get_corners(record.box for record in boxed if record.box)
            photos = (root / record.file for record in boxed)
            units.reject_percentages(corners, photos, path, columns.box)
        labelled = [record for record in records if record.landmarks is not None]
        if not columns.landmark_unit and labelled:
            points = [units.get_visible(r.landmarks) for r in labelled if r.landmarks is not None]
            photos = (root / record.file for record in labelled)
            units.reject_percentages(points, photos, path, columns.landmarks)

    def _parse_record(
        self, line: int, row: Row, files: FileResolver, directories: list[str]
    ) -> Record:
        def resolve_file(cell: str, is_photo: bool) -> str:
            if file := files.find(cell, directories, is_photo):
                return file
            cause = f"there is no file {cell[:200]!r} under {files.root}, or several"
            hint = '. If its characters look wrong, save the table as "CSV UTF-8"'
            raise self.spreadsheet.build_error(line, cause if cell.isascii() else cause + hint)

        def get_text(column: str) -> str:
            return names.normalize_text(row.get(column, ""))

        columns = self.columns
        split = get_text(columns.split).lower().rstrip(".")
        if split and split not in columns.split_aliases:
            cause = f"{columns.split} is {row[columns.split]!r}, not train, val or test"
            raise self.spreadsheet.build_error(line, cause)
        yaw = self.spreadsheet.parse_number(line, row, columns.yaw)
        if yaw is not None and abs(yaw) > 180:
            cause = f"yaw is {yaw:g}, but must be degrees from -180 to 180"
            raise self.spreadsheet.build_error(line, cause)
        mask, part_mask = (
            resolve_file(row[column], is_photo=False) if column in row else None
            for column in (columns.mask, columns.part_mask)
        )
        return Record(
            resolve_file(self.get_file_cell(line, row), is_photo=True),
            identity=get_text(columns.identity) or None,
            group=get_text(columns.group) or None,
            split=columns.split_aliases.get(split),
            yaw=yaw,
            light=get_text(columns.light).lower().rstrip(".") or None,
            mask=mask,
            part_mask=part_mask,
            box=self.parse_box(line, row),
            landmarks=self._parse_landmarks(line, row),
        )

    def _parse_landmarks(self, line: int, row: Row) -> np.ndarray | None:
        """Returns the row's [L, 2] landmarks. One whose two cells are empty is hidden, and NaN."""
        columns, unit = self.columns.landmarks, self.columns.landmark_unit
        points = [
            self._parse_coordinates(line, row, columns[start : start + 2], unit) or [np.nan] * 2
            for start in range(0, len(columns), 2)
        ]
        return units.select_landmarks(np.array(points)) if points else None

    def _parse_coordinates(
        self, line: int, row: Row, columns: list[str], unit: str | None
    ) -> list[float]:
        """Returns a number for every column, or none. Percentages become fractions."""
        values = {column: self.spreadsheet.parse_number(line, row, column) for column in columns}
        numbers = [value for value in values.values() if value is not None]
        if numbers and len(numbers) < len(values):
            empty = next(column for column, value in values.items() if value is None)
            cause = f"{empty} is empty. Fill all of its group, or none"
            raise self.spreadsheet.build_error(line, cause)
        if unit != "percent" or not numbers:
            return numbers
        fractions = np.divide(numbers, 100)
        if not units.are_fractions(fractions):
            cause = f"{max(numbers, key=abs):g} is not a percentage of the photo"
            raise self.spreadsheet.build_error(line, cause)
        return list(fractions.tolist())


def _hash_labels(record: Record) -> int:
    """A hash, since keeping every row to compare would take more memory than the records."""
    points = None if record.landmarks is None else record.landmarks.tobytes()
    files = record.mask, record.part_mask
    return hash(
        (record.identity, record.group, record.split, record.yaw, record.light, files, points)
    )


def read_boxes(
    path: Path, image_paths: Sequence[Path] = ()
) -> dict[tuple[str, int | None], list[Box]]:
    """Reads a table of face boxes.

    Args:
        path: The table.
        image_paths: The images that it describes, whose sizes tell whether its numbers could be
            percentages. By default, the files that it names relative to its own directory.

    Returns:
        The boxes of each file cell and video frame, in pixels or in fractions of the image.
        The list is empty for a row with no box.
    """
    boxes: dict[tuple[str, int | None], list[Box]] = {}
    for spreadsheet in open_spreadsheets(path, FILE_COLUMNS):
        table = Table(spreadsheet, person_column="")
        if not table.columns.box:
            raise UserError(f"{path} lacks the columns box_x, box_y, box_w and box_h.")
        table_boxes, cells = [], []
        for line, row in spreadsheet.iterate_rows():
            frame = spreadsheet.parse_number(line, row, "frame")
            cell = table.get_file_cell(line, row)
            frame_boxes = boxes.setdefault((cell, frame if frame is None else int(frame)), [])
            if (box := table.parse_box(line, row)) and box not in frame_boxes:
                frame_boxes.append(box)
                table_boxes.append(box)
                cells.append(cell)
        if not table.columns.box_unit:
            photos = image_paths or filter(os.path.isfile, (path.parent / cell for cell in cells))
            corners = units.get_corners(table_boxes)
            units.reject_percentages(corners, photos, path, table.columns.box)
    units.require_top_left_corners([box for group in boxes.values() for box in group], path)
    return boxes
