"""A digest of the code behind a run or a score, by which `reproduce` detects a stale one."""

import ast
import hashlib
import importlib.util
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from faceparts.io.plugins import add_working_directory_to_path

_PACKAGE_DIRECTORY = Path(__file__).parent.parent
# These affect neither weights nor metrics. `evaluation` affects both: it selects best.ckpt.
_PRESENTATION_LAYERS = ("cli", "reproduce", "adaptation", "inference", "viz", "draw.py")
_PACKAGE_FILE_SUFFIXES = (".py", ".pt", ".ckpt")
_IMPORT_PATH = re.compile(r"(\w+)(?:[.:]\w+)+")


def compute_code_digest(settings: Iterable[object]) -> str:
    """Hashes the bytes of this package's source and weights, and of the user's code.

    Args:
        settings: Setting values, which may be nested. Each import path among them adds its whole
            top-level module or package, and all that this imports from outside site-packages.
    """
    files = {
        f"faceparts/{relative_path.as_posix()}": path
        for path in _PACKAGE_DIRECTORY.rglob("*")
        if path.suffix in _PACKAGE_FILE_SUFFIXES
        and (relative_path := path.relative_to(_PACKAGE_DIRECTORY)).parts[0]
        not in _PRESENTATION_LAYERS
    }
    files |= _find_user_files(set(_find_top_level_names(settings)))
    entries = [f"{name} {compute_file_digest(path)}" for name, path in sorted(files.items())]
    return hashlib.sha256("\n".join(entries).encode(errors="replace")).hexdigest()[:12]


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _find_top_level_names(values: Iterable[object]) -> Iterator[str]:
    for value in values:
        if isinstance(value, dict | list | tuple):
            yield from _find_top_level_names(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, str) and (match := _IMPORT_PATH.fullmatch(value)):
            yield match[1]


def _find_user_files(module_names: set[str]) -> dict[str, Path]:
    """Returns the source files of `module_names` and of their transitive local imports."""
    add_working_directory_to_path()
    files: dict[str, Path] = {}
    pending, visited = list(module_names), {"faceparts", "__main__"}
    while pending:
        if (module_name := pending.pop()) in visited or module_name in sys.stdlib_module_names:
            continue
        visited.add(module_name)
        for name, path in _find_source_files(module_name, module_name in module_names):
            files[name] = path
            if not _is_installed(path):
                pending += _find_imported_names(path)
    return files


def _is_installed(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _find_source_files(module_name: str, include_installed: bool) -> Iterator[tuple[str, Path]]:
    """Yields a top-level module's files, each with a name that is independent of its location."""
    if (spec := importlib.util.find_spec(module_name)) is None:  # which imports nothing
        return
    for root in map(Path, spec.submodule_search_locations or filter(None, [spec.origin])):
        if include_installed or not _is_installed(root):
            for path in [root] if root.is_file() else filter(Path.is_file, root.rglob("*.py")):
                yield path.relative_to(root.parent).as_posix(), path


def _find_imported_names(path: Path) -> Iterator[str]:
    """Yields the top-level name of each absolute import, including those inside functions."""
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):  # Python cannot run such a file, so it imports nothing
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
