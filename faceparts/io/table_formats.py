"""Converts workbooks and JSON to CSV text, so that one parser reads every table."""

import csv
import io
import json
import warnings
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from faceparts.errors import UserError
from faceparts.io import images
from faceparts.io.files import read_text

MAX_BYTES = 2**30


def read_as_csv(path: Path, key: str, value: str) -> dict[str, str]:
    """Returns each table's text by its title, which is empty unless the file is a workbook.

    A JSON object that maps files to values gets the columns `key` and `value`.
    """
    _require_size_limit(path, path.stat().st_size)
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        return _read_worksheets(path)
    text = read_text(path).replace("\r\n", "\n").replace("\r", "\n")
    return {"": _convert_json(text, suffix == ".jsonl", key, value) if "json" in suffix else text}


def _require_size_limit(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise UserError(f"{path} is over the limit of 1 GB.")


def _format_csv(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _read_worksheets(path: Path) -> dict[str, str]:
    import openpyxl  # slow to import, and seldom needed

    try:
        with zipfile.ZipFile(path) as archive:
            _require_size_limit(path, sum(member.file_size for member in archive.infolist()))
        with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):  # about styles
            texts = {}
            for worksheet in openpyxl.load_workbook(
                stream, read_only=True, data_only=True
            ).worksheets:
                worksheet.reset_dimensions()  # some programs write them wrongly, which truncates rows
                if worksheet.sheet_state == "visible":
                    texts[worksheet.title] = _format_csv(worksheet.values)
            return texts
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        raise UserError(f"{path} is not a workbook that can be read ({error}).") from None


def _convert_json(text: str, is_json_lines: bool, key: str, value: str) -> str:
    """Converts flat records to CSV. Any other JSON becomes one cell, in which no header is found."""
    try:
        lines = [line for line in text.split("\n") if line.strip()]
        rows = [json.loads(line) for line in lines] if is_json_lines else json.loads(text)
    except (ValueError, RecursionError):
        rows = None
    if isinstance(rows, dict) and all(map(images.is_image, rows)):
        rows = [{key: k} | (v if isinstance(v, dict) else {value: v}) for k, v in rows.items()]
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        return "_".join(suffix for suffix in images.SUFFIXES if suffix in text) + "_"
    names = list(dict.fromkeys(name for row in rows for name in row))
    return _format_csv([names, *([row.get(name) for name in names] for row in rows)])
