"""Reads tables of images as people save them: any separator, title rows, decimal commas, workbooks."""

import csv
import io
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from faceparts.errors import UserError
from faceparts.io import images, table_formats

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xlsm", ".jsonl", ".json")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
# Both marks, so unambiguous.
_GROUPED_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}([., ])\d{3}(?!\1)[.,]\d+")
_MISSING_VALUES = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")
_MAX_TITLE_LINES = 50
_SEPARATORS = ",;\t|"

Row = dict[str, str]


class NoTableError(UserError):
    """The file has no column of images, though it may name some in another way."""

    def __init__(self, path: Path, key: str, text: str) -> None:
        super().__init__(
            f"{path} has no header line with a column called {key}, above a row for each image. "
            "Add one, or move the file out of the data set if it holds no labels."
        )
        self.mentions_images = any(suffix in text[:100_000].lower() for suffix in images.SUFFIXES)


def open_spreadsheets(
    path: Path, keys: Sequence[str], value_column: str = "label"
) -> "list[Spreadsheet]":
    """Returns the table of a text file, or each worksheet of a workbook that lists images.

    Args:
        path: The file.
        keys: The header names of the column of images, with the preferred one first.
        value_column: The name for the second column of a table that has no header.

    Raises:
        NoTableError: If no column of images is found.
    """
    texts = table_formats.read_as_csv(path, keys[0], value_column)
    spreadsheets = []
    for title, text in texts.items():
        if header := _find_header(text, keys, value_column):
            spreadsheets.append(Spreadsheet(path, title, text, *header))
    if not spreadsheets:
        raise NoTableError(path, keys[0], "".join(text[:100_000] for text in texts.values()))
    return spreadsheets


def _normalize_header(cell: str) -> str:
    """`Box X`, `boxX` and `box-x` all give box_x, `Yaw (°)` yaw_deg, and `x (%)` x_percent."""
    text = cell.replace("°", " deg").replace("%", " percent ")
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", text).lower()))


def _split_line(line: str, separator: str) -> list[str]:
    reader = csv.reader([line[:100_000].strip("\n ")], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(reader)]


def _find_header(
    text: str, keys: Sequence[str], value_column: str
) -> tuple[str, int, list[str], str] | None:
    """Returns the separator, the header's line number, the columns, and the column of images."""
    lines = list(islice(io.StringIO(text[:2_000_000]), _MAX_TITLE_LINES))
    for separators in (_SEPARATORS, " "):
        candidates = [
            (n, s, _split_line(line, s)) for n, line in enumerate(lines) for s in separators
        ]
        headers = [
            (n, s, [_normalize_header(cell) for cell in cells]) for n, s, cells in candidates
        ]
        # The line with the most columns, since a title line may consist of a key.
        if keyed := [header for header in headers if not set(keys).isdisjoint(header[2])]:
            number, separator, names = max(keyed, key=lambda header: len(set(header[2]) - {""}))
            next_row = [c for n, s, c in candidates if n > number and s == separator and any(c)][:1]
            image_columns = [
                name
                for cells in next_row
                for name, c in zip(names, cells, strict=False)
                if images.is_image(c)
            ]
            # Given both `filename` and `path`, prefer the one that locates the file.
            present_keys = sorted(
                (key for key in keys if key in names),
                key=lambda key: (key != keys[0], key not in image_columns, "path" not in key),
            )
            if separator != " " or present_keys[0] in image_columns:
                return separator, number + 1, names, present_keys[0]

        # Without a known header name, the first cell that names an image gives the column.
        for number, separator, cells in candidates:
            index = next((n for n, cell in enumerate(cells) if images.is_image(cell)), None)
            if index is None or any(mark in cells[index] for mark in _SEPARATORS):
                continue
            earlier_headers = [
                (n, names) for n, s, names in headers if n < number and s == separator
            ]
            for line, names in earlier_headers[::-1]:
                if len(names) == len(cells) and names[index] and not names[index].isdecimal():
                    return separator, line + 1, names, names[index]
            if len(cells) <= 2 and not earlier_headers:
                names = [keys[0], value_column] if index == 0 else [value_column, keys[0]]
                return separator, number, names[: len(cells)], keys[0]
            return None
    return None


class Spreadsheet:
    """The rows under a header. `key` is the column that names the images."""

    def __init__(
        self,
        path: Path,
        title: str,
        text: str,
        separator: str,
        header_line: int,
        columns: list[str],
        key: str,
    ) -> None:
        self.path, self.title, self.columns, self.key = path, title, columns, key
        self._text, self._separator, self._header_line = text, separator, header_line
        named = [name for name in self.columns if name]
        if repeated := [name for name, count in Counter(named).items() if count > 1]:
            raise self.build_error(self._header_line, f"the column {repeated[0]} appears twice")
        self._decimal_mark: str | None = None

    def build_error(self, line: int, cause: str) -> UserError:
        location = f"worksheet {self.title}, row" if self.title else "line"
        return UserError(f"{self.path}, {location} {line}: {cause}.")

    def iterate_rows(self) -> Iterator[tuple[int, Row]]:
        """Yields the line number and the non-empty cells of each non-empty row."""
        lines = io.StringIO(self._text)
        for _ in range(self._header_line):
            lines.readline()
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True)
        line = self._header_line + 1
        try:
            for cells in reader:
                cells = [cell.strip() for cell in cells]
                if any(cells[len(self.columns) :]):
                    cause = "more cells than the header has. Quote any value with a separator in it"
                    raise self.build_error(line, cause)
                if any(cells) and not self._is_header(cells):
                    yield line, {k: v for k, v in zip(self.columns, cells, strict=False) if k and v}
                line = self._header_line + reader.line_num + 1
        except csv.Error as error:
            raise self.build_error(
                line, f"{error}. Look for a quote that is never closed"
            ) from None

    def _is_header(self, cells: list[str]) -> bool:
        """Concatenated files repeat their header."""
        pairs = zip(cells, self.columns, strict=False)
        return all(_normalize_header(cell) == column for cell, column in pairs)

    def infer_decimal_mark(self, columns: Iterable[str]) -> None:
        """Decides whether 1,234 is a fraction, from the unambiguous numbers in `columns`."""
        if self._separator == "," and '"' not in self._text:
            self._decimal_mark = "."
            return
        marks = {
            mark
            for _, row in self.iterate_rows()
            for cell in (row.get(column, "") for column in columns)
            for mark in ".,"
            if mark in cell and not _MAYBE_THOUSANDS.fullmatch(cell)
        }
        self._decimal_mark = marks.pop() if len(marks) == 1 else None

    def parse_number(self, line: int, row: Row, column: str) -> float | None:
        """Returns the cell's value, or None if it is missing."""
        cell = row.get(column, "")
        if not cell.isascii():
            cell = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
            cell = cell.removesuffix("°").strip()
        if grouped := _GROUPED_NUMBER.fullmatch(cell):
            return float(cell.replace(grouped[1], "").replace(",", "."))
        if cell.lower() in _MISSING_VALUES:
            return None
        if not _NUMBER.fullmatch(cell) or not math.isfinite(value := float(cell.replace(",", "."))):
            raise self.build_error(line, f"{column} is {cell[:40]!r}, which is not a plain number")
        mark = self._decimal_mark or ("," if self._separator == ";" else ".")
        if _MAYBE_THOUSANDS.fullmatch(cell) and mark not in cell:
            cause = f"{column} is {cell}, which may be a fraction or thousands"
            raise self.build_error(
                line, f"{cause}. Use one decimal mark, and no thousands separator"
            )
        return value
