"""Lists the photos and videos among `predict`'s inputs, and gives each a unique output name."""

import hashlib
import os
import unicodedata
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from faceparts.errors import UserError
from faceparts.io import images, video

_MAX_NAME_BYTES = 200  # leaves room for suffixes within the usual limit of 255


class Source(NamedTuple):
    """One input file. It stores no Path of its own, which would triple the memory of a long list.

    Attributes:
        directory: The input directory, shared among its files.
        relative_path: The file's path within `directory`.
        display_name: Its unique name in predictions.csv and the gallery.
        output_stem: The path of its outputs within each output subdirectory, without a suffix.
        is_clip: Whether it is a video or an animated image.
    """

    directory: Path
    relative_path: str
    display_name: str
    output_stem: str
    is_clip: bool

    @property
    def path(self) -> Path:
        return self.directory / self.relative_path

    @property
    def table_name(self) -> str:
        """`display_name` with escapes for what a UTF-8 table cannot preserve."""
        return self.display_name.encode(errors="backslashreplace").decode().replace("\r", "\\r")


def list_sources(inputs: list[Path]) -> list[Source]:
    """Expands files and directories, in order and without duplicates."""
    files: dict[str, tuple[Path, str]] = {}  # by absolute path
    for path in inputs:
        if not path.exists():
            raise UserError(f"There is no file or directory {path}.")
        directory = path if path.is_dir() else path.parent
        names = filter(_is_supported, images.list_files(path)) if path.is_dir() else [path.name]
        root = os.path.abspath(directory)
        for name in names:
            files.setdefault(os.path.normpath(os.path.join(root, name)), (directory, name))
    if not files:
        raise UserError(f"There are no images or videos in {', '.join(map(str, inputs))}.")

    name_counts = Counter(name for _, name in files.values())
    sources, used_stems = [], set()
    for absolute_path, (directory, name) in files.items():
        stem, path = _sanitize_name(name), directory / name
        # Some file systems ignore case and Unicode normalization.
        while (key := unicodedata.normalize("NFC", stem).casefold()) in used_stems:
            stem += f"~{_compute_short_hash(absolute_path)}"
        used_stems.add(key)
        display_name = name if name_counts[name] == 1 else path.as_posix()
        if display_name != name and name_counts[display_name] == 1:  # another file's relative path
            display_name = Path(absolute_path).as_posix()
        sources.append(Source(directory, name, display_name, stem, video.is_clip(path)))
    return sources


def _is_supported(name: str) -> bool:
    return images.is_image(name) or video.is_video(name)


def _compute_short_hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:8]


def _sanitize_name(relative_path: str) -> str:
    """Replaces bytes that are not UTF-8, and shortens a file name that leaves no room for a suffix."""
    *directories, name = relative_path.encode(errors="replace").decode().split("/")
    if len(name.encode()) > _MAX_NAME_BYTES:
        prefix = name.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
        name = f"{prefix}~{_compute_short_hash(relative_path)}"
    return "/".join([*directories, name])
