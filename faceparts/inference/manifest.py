"""The manifest of a `predict` run, which identifies the run's files by their content."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

from faceparts.io.files import write_atomically
from faceparts.migrations.manifests import MANIFEST_FORMAT, read_manifest_entries

MANIFEST_FILE = ".faceparts-manifest.json"


def write_manifest(directory: Path, names: Iterable[str]) -> None:
    """Records the files `names`, which are relative to `directory`, one line at a time."""
    with write_atomically(directory / MANIFEST_FILE) as stream:
        stream.write(f"{json.dumps({'format': MANIFEST_FORMAT})}\n".encode())
        for name in names:
            stream.write(f"{json.dumps([name, _compute_digest(directory, name)])}\n".encode())


def select_unmodified_files(directory: Path, names: set[str]) -> set[str]:
    """Returns those of `names` that are regular files with the content that the manifest records.

    With a missing or corrupt manifest the result is empty, so every file counts as the user's.
    """
    if not (directory / MANIFEST_FILE).exists():
        return set()
    try:
        with (directory / MANIFEST_FILE).open() as lines:
            return {
                name
                for name, digest in read_manifest_entries(lines)
                if name in names
                and _is_regular_file(os.path.join(directory, name))
                and _compute_digest(directory, name) == digest
            }
    except (ValueError, KeyError, TypeError):
        return set()


def _is_regular_file(path: str) -> bool:
    return os.path.isfile(path) and not os.path.islink(path)


def _compute_digest(directory: Path, name: str) -> str:
    with open(os.path.join(directory, name), "rb", buffering=0) as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]
