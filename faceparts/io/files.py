"""Reads text in its common encodings, and writes files atomically."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import charset_normalizer

from faceparts.errors import UserError

# The encodings of Western Windows and Excel. A short table would match any other code page too.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252"]


def read_text(path: Path) -> str:
    """Decodes a file as ASCII, UTF-8, UTF-16 or cp1252, or raises UserError."""
    matches = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=math.inf)
    if not matches:
        raise UserError(f'{path} is not text in a known encoding. Save it as "CSV UTF-8".')
    # Not `best()`, which mistakes UTF-8 with a minus sign or mixed scripts for cp1252.
    return str(min(matches, key=lambda match: _ENCODINGS.index(match.encoding)))


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yields a stream whose content atomically replaces `path` if the block succeeds.

    It writes a temporary file in the same directory, syncs and renames it, so that even after a kill
    `path` has either its old content or the complete new one.
    """
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        with temporary_path.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Writes UTF-8 atomically."""
    with write_atomically(path) as stream:
        # A file name that is not UTF-8 holds surrogates, which strict encoding rejects.
        stream.write(text.encode(errors="backslashreplace"))
