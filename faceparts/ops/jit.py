"""Decorators that compile with numba, with shared options and an on-disk cache."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from faceparts.paths import get_cache_directory, is_writable

Function = TypeVar("Function", bound=Callable[..., Any])

# Every fast-math flag but those that assume no NaN or infinity: a diverged pose must fail the
# bounds checks, not turn them into undefined behaviour.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
}


@cache
def _get_cache_directory() -> Path:
    """Returns a directory keyed by all of `ops/`, since numba checks only a function's own file."""
    package = Path(__file__).parent
    sources = b"".join(path.read_bytes() for path in sorted(package.glob("*.py")))
    name = f"numba-{hashlib.sha256(sources).hexdigest()[:12]}"
    default_directory = Path(numba.config.CACHE_DIR or package / "__pycache__") / name
    return default_directory if is_writable(default_directory) else get_cache_directory() / name


def _compile_with_cache(function: Function, **options: Any) -> Function:
    directory, original_setting = _get_cache_directory(), numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(directory)  # which numba reads as it wraps a function
    try:
        return cast(
            Function, numba.njit(cache=is_writable(directory), **_OPTIONS, **options)(function)
        )
    finally:
        numba.config.CACHE_DIR = original_setting


def compile_serial(function: Function) -> Function:
    """Compiles a serial function that releases the GIL."""
    return _compile_with_cache(function)


def compile_inline(function: Function) -> Function:
    """Compiles a helper of an inner loop. Python cannot call it, as the wrappers are slow to compile."""
    no_wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(forceinline=True, **_OPTIONS | no_wrappers)(function))


def compile_parallel(function: Function) -> Function:
    """Compiles a `prange` loop, to be called through `parallel.launch_kernel`.

    Keep the loop's body to one call of a compiled function: numba can mistake a `+=` there for a
    reduction, and give a wrong sum with no error.
    """
    return _compile_with_cache(function, parallel=True)
