"""Imports a class or function that the user names. Never pass it a name from a stored file."""

import os
import sys
from pkgutil import resolve_name
from typing import Any

from faceparts.errors import UserError


def is_import_path(name: object) -> bool:
    """Returns whether `name` has the form `module.attribute` or `module:attribute`."""
    return isinstance(name, str) and ("." in name or ":" in name)


def add_working_directory_to_path() -> None:
    """Lets the `faceparts` script import from the working directory, as `python -m` does."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def import_object(option: str, import_path: str) -> Any:
    """Imports the object at `import_path`. An error names `option`, the flag that it came from."""
    add_working_directory_to_path()
    try:
        return resolve_name(import_path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"{option} {import_path} could not be imported: {error}. Use module.name, with the "
            "module in the working directory or on PYTHONPATH."
        ) from None
