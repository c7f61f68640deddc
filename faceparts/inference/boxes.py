"""Face boxes that the user supplies instead of the detector's, from Python or from a table."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from faceparts.data.readers.folder import units
from faceparts.data.readers.folder.table import FileResolver, read_boxes
from faceparts.errors import UserError
from faceparts.geometry import Box
from faceparts.inference.sources import Source

_MAX_BOX_SCALE = 10  # times the photo's longer side
# As a fraction of the box's height. The smoothed centre of a face that leaves a clip can be outside.
_MAX_CENTRE_OVERHANG = 0.1


def parse_boxes(boxes: Any) -> list[Box]:
    """Converts one box or many, given as sequences, an array or a tensor."""
    try:
        values = np.asarray(boxes.detach().cpu() if isinstance(boxes, Tensor) else boxes, float)
    except (TypeError, ValueError):
        values = np.zeros(1)
    if values.size and (values.ndim not in (1, 2) or values.shape[-1] != 4):
        raise UserError("Each of `boxes` must be four numbers: x, y, width and height.")
    return [Box(*row) for row in values.reshape(-1, 4).tolist()]


def resolve_boxes(
    boxes: Iterable[Box], photo_size: tuple[int, int], photo_name: str = "the photo"
) -> list[Box]:
    """Converts fractional boxes to pixels, and rejects a box that cannot be a face in the photo."""
    (width, height), pixel_boxes = photo_size, []
    for original in boxes:
        box = original
        if units.are_fractions(original):
            box = Box(*np.multiply(original, photo_size * 2).tolist())
        x, y = box.x + box.width / 2, box.y + box.height / 2
        max_side = _MAX_BOX_SCALE * max(photo_size)
        has_valid_size = 1 <= box.width <= max_side and 1 <= box.height <= max_side
        overhang = max(-x, -y, x - width, y - height)
        is_inside = math.isfinite(x + y) and overhang <= _MAX_CENTRE_OVERHANG * box.height
        if not (has_valid_size and is_inside):
            raise UserError(
                f"The box ({', '.join(f'{value:g}' for value in original)}) is not in {photo_name}, "
                f"which is {width} x {height}. Pass x, y, width and height in pixels of the upright "
                "photo."
            )
        pixel_boxes.append(box)
    return pixel_boxes


class BoxTable:
    """The table that `--boxes` names. A row with no `frame` applies to every frame."""

    def __init__(self, path: Path, sources: list[Source]) -> None:
        if not path.is_file():
            raise UserError(f"--boxes {path} is not a file.")
        rows = read_boxes(path, [source.path for source in sources])
        source_by_cell = _match_sources({cell for cell, _ in rows}, path.parent, sources)
        if rows and not source_by_cell:
            raise UserError(
                f"No row of {path} names an input: it has {next(iter(rows))[0]!r}, "
                f"and the first input is {sources[0].display_name!r}."
            )
        self._boxes: dict[tuple[Source, int | None], list[Box]] = defaultdict(list)
        for (cell, frame_index), boxes in rows.items():
            if source := source_by_cell.get(cell):
                # For a photo, `frame` only records which video frame it was extracted from.
                self._boxes[source, frame_index if source.is_clip else None] += boxes

    def get_boxes(
        self, source: Source, photo_size: tuple[int, int], frame_index: int = 0
    ) -> list[Box]:
        """Returns the validated pixel boxes of one photo or frame, without duplicates."""
        boxes = [box for key in (None, frame_index) for box in self._boxes.get((source, key), [])]
        name = source.display_name
        name = f"frame {frame_index} of {name}" if source.is_clip else name
        return resolve_boxes(dict.fromkeys(boxes), photo_size, name)


def _match_sources(cells: set[str], directory: Path, sources: list[Source]) -> dict[str, Source]:
    """Maps the `file` cells of a table in `directory` to sources.

    A cell is tried as a path from `directory`, then as a name that predictions.csv holds, then as
    such a name with Windows separators, and last as the suffix of a path.
    """
    by_path = {Path(os.path.abspath(source.path)).as_posix(): source for source in sources}
    by_name = {source.table_name: source for source in sources}
    files = FileResolver(directory, list(by_path), list(by_path))
    source_by_cell: dict[str, Source] = {}
    for find_source in (
        lambda cell: by_path.get(Path(os.path.abspath(directory / cell)).as_posix()),
        lambda cell: by_name.get(cell.removeprefix("./")),
        lambda cell: by_name.get(cell.replace("\\", "/").removeprefix("./")),
        lambda cell: by_path.get(files.find(cell, []) or ""),
    ):
        matched_sources = set(source_by_cell.values())
        for cell in cells - source_by_cell.keys():
            if (source := find_source(cell)) and source not in matched_sources:
                source_by_cell[cell] = source
    return source_by_cell
