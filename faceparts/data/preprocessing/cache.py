"""The crop cache: append-only binary columns, and a progress file that records their length.

A killed process loses only the rows written after the last progress file. Columns are read as
memory maps, so neither writing nor reading needs memory proportional to the data set.
"""

import json
import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from faceparts.detection import foreground
from faceparts.errors import UserError
from faceparts.io.files import write_text

FORMAT = 1
_PROGRESS_FILE = "progress.json"

Columns = dict[str, np.ndarray]


def count_rows(columns: Columns) -> int:
    return max(map(len, columns.values()), default=0)


class ColumnStore:
    """A directory of equally long arrays, each in a binary file named after its column.

    Attributes:
        records_done: Number of input records processed, including those that produced no row.
        row_count: Number of rows in each column.
        skipped: The reason why a file produced no row, by file name.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        path = directory / _PROGRESS_FILE
        state: Any = json.loads(path.read_text()) if path.exists() else {"format": FORMAT}
        if state["format"] != FORMAT:
            raise UserError(
                f"The cache {directory} has format {state['format']}, but format {FORMAT} is "
                "required. Delete the directory to rebuild it."
            )
        self.records_done: int = state.get("records_done", 0)
        self.row_count: int = state.get("rows", 0)
        self.skipped: dict[str, str] = state.get("skipped", {})
        self._layout: dict[str, tuple[str, list[int]]] = state.get("layout", {})
        if any(self._get_file_size(name) < self._get_committed_size(name) for name in self._layout):
            self.records_done, self.row_count, self.skipped = 0, 0, {}  # data was lost: rebuild

    def _get_path(self, column: str) -> Path:
        return self.directory / f"{column}.bin"

    def _get_file_size(self, column: str) -> int:
        path = self._get_path(column)
        return path.stat().st_size if path.exists() else 0

    def _get_committed_size(self, column: str) -> int:
        dtype, shape = self._layout[column]
        return self.row_count * np.dtype(dtype).itemsize * int(np.prod(shape))

    def append(self, record_count: int, columns: Columns, skipped: dict[str, str]) -> None:
        """Commits the rows and the skipped files that the next `record_count` records produced."""
        self.directory.mkdir(exist_ok=True)
        for name, values in columns.items():
            self._layout[name] = values.dtype.name, list(values.shape[1:])
            with self._get_path(name).open("ab") as stream:
                # Drops a killed run's partial write.
                stream.truncate(self._get_committed_size(name))
                stream.write(values.tobytes())
                stream.flush()
                os.fsync(stream.fileno())
        self.records_done += record_count
        self.row_count += count_rows(columns)
        self.skipped |= skipped
        state = {
            "format": FORMAT,
            "records_done": self.records_done,
            "rows": self.row_count,
            "layout": self._layout,
            "skipped": self.skipped,
        }
        write_text(self.directory / _PROGRESS_FILE, json.dumps(state))

    def load_columns(self) -> Columns:
        """Returns each column as a read-only memory map."""
        return {
            name: np.asarray(
                np.memmap(self._get_path(name), dtype, "r", shape=(self.row_count, *shape))
            )
            for name, (dtype, shape) in self._layout.items()
        }


class CropCache(ColumnStore):
    """The crops of one listing. `Cropper.build_row` describes the columns."""

    @property
    def duplicate_groups_path(self) -> Path:
        """The .npy file with a group id for each row, shared by the duplicates of a photo."""
        return self.directory / "copies.npy"

    def open_fingerprint_store(self) -> ColumnStore:
        """Opens the store with the fingerprint of each row's source photo."""
        return ColumnStore(self.directory / "photos")

    def open_foreground_store(self) -> ColumnStore:
        """Opens the store with each row's training foreground, for the installed networks."""
        return ColumnStore(self.directory / f"foreground-{foreground.get_version()}")

    def load_columns(self) -> Columns:
        """Returns each column as a read-only memory map, with `foreground` once it is complete."""
        columns, store = super().load_columns(), self.open_foreground_store()
        if store.row_count == self.row_count > 0:
            columns["foreground"] = store.load_columns()["foreground"]
        return columns

    def count_skip_reasons(self) -> Counter[str]:
        """Counts the skipped files by reason."""
        return Counter(self.skipped.values())
