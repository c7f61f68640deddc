"""Detects file system paths among settings, so that exports and W&B can omit them."""

import os
import re

_PATH_SETTING_NAME = re.compile(
    r"(path|dir|directory|folder|root|ckpt|checkpoint|filename|url|(^|_)(file|uri))s?$", re.I
)
_PATH_SYNTAX = re.compile(r"[/\\]|^~|^\$\w|^[A-Za-z]:")
_FILE_EXTENSION = re.compile(r"\.\d*[A-Za-z]\w*$")
_CLASS_NAME = re.compile(r"(\w+[.:])+[A-Z]\w*[a-z]\w*|torch(\.\w+)+")
# Their values resemble a file name (`mine.read`), but faceparts has resolved them as import paths.
_IMPORT_PATH_SETTINGS = ("method", "dataset", "encoder", "grouping", "class_path")


def contains_path(name: str, value: object, is_user_defined: bool = False) -> bool:
    """Returns whether a setting may name a file, a directory or a URL.

    An ambiguous value counts as a path, since omitting it cannot leak anything.

    Args:
        name: The setting's name, without its section.
        value: A scalar, or a list of scalars.
        is_user_defined: Whether a user's class declares the setting. faceparts then knows nothing
            of its meaning, so any name that exists in the working directory counts as a path.
    """
    if isinstance(value, list | tuple):
        return any(contains_path(name, item, is_user_defined) for item in value)
    if isinstance(value, os.PathLike):
        return True
    if not isinstance(value, str) or not value:
        return False
    if _PATH_SYNTAX.search(value) or (is_user_defined and os.path.lexists(value)):
        return True
    if name in _IMPORT_PATH_SETTINGS and not is_user_defined:
        return False
    if _PATH_SETTING_NAME.search(name):
        return True
    return bool(_FILE_EXTENSION.search(value)) and not _is_code_name(value)


def _is_code_name(value: str) -> bool:
    """Recognizes dotted names that are not files: `mine.MyEncoder`, `resnet18.a1_in1k`."""
    if _CLASS_NAME.fullmatch(value):
        return True
    import timm  # only here, since the import takes a second

    return bool(timm.is_model(value))
