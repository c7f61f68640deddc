"""Reads every format of the manifest in `predict`'s output directory.

A manifest starts with one line of JSON that states its format. Format 1 lists its files in that
line. Format 2 has a further line for each file, so that it can be streamed.
"""

import json
from collections.abc import Iterator
from typing import TextIO

MANIFEST_FORMAT = 2


def read_manifest_entries(lines: TextIO) -> Iterator[list[str]]:
    """Yields [relative path, digest] for each file; nothing for an unknown format."""
    header = json.loads(lines.readline())
    if header["format"] == 1:
        yield from header["files"]
    elif header["format"] == MANIFEST_FORMAT:
        yield from map(json.loads, lines)
