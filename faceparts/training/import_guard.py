"""Keeps checkpoints and run directories from choosing which code is imported.

An import path is honoured only in a flag, or in a config file that the user names.
"""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from faceparts.errors import UserError
from faceparts.io.cells import flatten_dict
from faceparts.io.plugins import is_import_path
from faceparts.methods import resolve_module_class
from faceparts.methods.settings import COMPONENT_SETTINGS
from faceparts.training.command_line import CommandLine

# Plain strings to the parser, so a flag replaces the stored value before anything is imported.
_IMPORT_PATH_KEYS = ("method", "data.dataset", *(f"model.{name}" for name in COMPONENT_SETTINGS))
TRAINER_CLASS_KEYS = tuple(
    f"trainer.{name}"
    for name in ("accelerator", "strategy", "callbacks", "logger", "plugins", "profiler")
)
_PLAIN_TYPES = (str, int, float, bool, list, tuple, NoneType, Any, ..., inspect.Parameter.empty)


def build_import_error(source: object, key: str, import_path: object) -> UserError:
    """Returns the error for a stored import path, which names the flag that allows it."""
    return UserError(
        f"{source} was trained with {key} {import_path}, and a checkpoint imports nothing. "
        f"If you trust it, add --{key} {import_path}."
    )


def find_parameter(module_class: type, name: str) -> inspect.Parameter | None:
    """Returns a constructor parameter of the class, or of the nearest base class that has it."""
    for cls in module_class.__mro__:
        constructor = vars(cls).get("__init__")
        if inspect.isfunction(constructor) and name in inspect.signature(constructor).parameters:
            with suppress(NameError):  # an annotation that only a type checker can resolve
                return inspect.signature(constructor, eval_str=True).parameters[name]
            return inspect.signature(constructor).parameters[name]
    return None


def triggers_import(module_class: type, name: str, value: object) -> bool:
    """Returns whether the parser or the constructor would import `value` as `--model.<name>`."""
    items = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(item, dict) and "class_path" in item for item in items):
        return True
    if not any(map(is_import_path, items)):
        return False
    if name in COMPONENT_SETTINGS:
        return True
    # The parser imports a string that it is given for a class or a callable.
    parameter = find_parameter(module_class, name)
    return parameter is not None and not _is_plain_type(parameter.annotation)


def _is_plain_type(annotation: Any) -> bool:
    origin = get_origin(annotation)
    if origin in (Union, UnionType, list, tuple, Sequence):
        return all(map(_is_plain_type, get_args(annotation)))
    return origin is Literal or annotation in _PLAIN_TYPES


def can_load_run_config(config: dict[str, Any], path: Path, command_line: CommandLine) -> bool:
    """Returns whether a run's own config can be parsed without importing code that it chooses.

    Returns:
        False if the flags construct such code themselves, as the run's first command did. They
        are then the whole command.

    Raises:
        UserError: The config names code that no flag names.
    """
    for key, value in flatten_dict(config, ".").items():
        option = ".".join(key.split(".")[:2]).removesuffix("+")
        if key in _IMPORT_PATH_KEYS and isinstance(value, str):
            if is_import_path(value) and not command_line.get_flag(key):
                raise _build_run_config_error(path, key, f"`--{key} {value}` or ")
        elif _names_class(option, key, value, config, command_line):
            if command_line.has_flag(option):
                return False
            raise _build_run_config_error(path, key)
    return True


def _names_class(
    option: str, key: str, value: object, config: dict[str, Any], command_line: CommandLine
) -> bool:
    if value is None or isinstance(value, bool) or value == []:
        return False
    if key == "config" or key.endswith(".class_path"):
        return True
    if option in (*TRAINER_CLASS_KEYS, "method"):
        return not isinstance(value, str) or is_import_path(value)
    if not option.startswith("model."):
        return False
    method = command_line.get_flag("method")
    if method is None and is_import_path(config["method"]):
        return False  # the key `method` is refused itself
    module_class = resolve_module_class(method or str(config["method"]))
    return triggers_import(module_class, option.removeprefix("model."), value)


def _build_run_config_error(path: Path, key: str, alternative: str = "") -> UserError:
    return UserError(
        f"{path} names code to import, under {key}. If you trust it, add "
        f"{alternative}`--config {path}`."
    )
