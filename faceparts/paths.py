"""Locates the cache directory, also on machines with no home directory."""

import os
import tempfile
from pathlib import Path

import platformdirs

from faceparts.errors import UserError

SHIPPED_MVP = Path(__file__).parent / "weights" / "mvp.ckpt"


def is_writable(directory: Path) -> bool:
    """Creates `directory` if necessary, and returns whether a file can be created in it."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        return False
    return True


def get_cache_directory() -> Path:
    """Returns $FACEPARTS_CACHE, or the user's cache directory, or else a private temporary one."""
    if configured_directory := os.environ.get("FACEPARTS_CACHE"):
        return Path(configured_directory)
    default_directory = Path(platformdirs.user_cache_dir("faceparts"))
    # With no home directory, the path starts with an unexpanded ~.
    if default_directory.is_absolute() and is_writable(default_directory):
        return default_directory
    user_id = os.getuid() if hasattr(os, "getuid") else 0
    fallback_directory = Path(tempfile.gettempdir()) / f"faceparts-{user_id}"
    fallback_directory.mkdir(mode=0o700, exist_ok=True)
    # It will hold faces and compiled code, and any user could have created it first.
    if fallback_directory.lstat().st_uid != user_id:
        raise UserError(
            f"{fallback_directory} belongs to another user. Set FACEPARTS_CACHE to a directory "
            "that you own."
        )
    return fallback_directory
