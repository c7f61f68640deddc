"""Reads iBUG's .pts landmark files, with their header and braces or as bare rows."""

import re
from pathlib import Path

import numpy as np

from faceparts.errors import UserError


def read_pts(path: Path) -> np.ndarray:
    """Returns [N, 2] x and y, 0-based: the file's point (1, 1) becomes (0, 0)."""
    text = path.read_text("utf-8-sig", "replace")
    count = re.search(r"n_points\s*:\s*(\d+)|\A\s*(\d+)[ \t]*\r?\n", text)
    body = re.sub(
        r"(?m)^\s*(version|n_points|image_size_[xy])\s*:.*$|\A\s*\d+[ \t]*\r?\n|[{}]", "", text
    )
    rows = [_split_line(line) for line in body.splitlines() if line.strip()]
    try:
        points = np.array(rows, float)
    except ValueError:
        points = np.empty(0)
    if points.ndim == 2 and len(points) == 1 and points.size % 2 == 0:  # all on one line
        points = points.reshape(-1, 2)
    if points.ndim != 2 or points.shape[1] != 2 or not np.isfinite(points).all():
        raise UserError(f"{path} should hold a row of x and y for each landmark.")
    if count and (declared_count := int(count[1] or count[2])) != len(points):
        raise UserError(
            f"{path} holds {len(points)} landmarks, but its header says {declared_count}."
        )
    return points - 1


def _split_line(line: str) -> list[str]:
    """Commas separate x from y, unless spaces do, in which case they are decimal marks."""
    if re.fullmatch(r"\s*-?\d+(,\d+)?[\s;]+-?\d+(,\d+)?\s*", line):
        line = line.replace(",", ".")
    return re.findall(r"[^\s,;]+", line)
