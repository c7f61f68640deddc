"""Errors that a user can fix, and the checks of settings that raise them."""

from collections.abc import Collection
from dataclasses import fields
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints


class UserError(Exception):
    """An invalid input or setting. The command prints its message with no traceback."""

    status = 2  # the command's exit status


class UnavailableError(UserError):
    """A method cannot run on this machine. `reproduce` marks its row and continues."""

    status = 3


def require_range(name: str, value: float, low: float, high: float) -> None:
    """Raises UserError unless `low <= value <= high`. NaN is outside every range."""
    if not low <= value <= high:
        raise UserError(f"{name} is {value}, but must be from {low:,} to {high:,}.")


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise UserError(f"{name} is {value!r}, but must be one of: {', '.join(choices)}.")


def require_ranges(section: str, settings: object, **limits: tuple[float, float]) -> None:
    """Checks the named attributes of `settings` against their limits, skipping None."""
    for name, (low, high) in limits.items():
        if (value := getattr(settings, name)) is not None:
            require_range(f"--{section}.{name}", value, low, high)


def require_image_size(size: int) -> None:
    """The encoders' first layer reduces every image to 16 x 16, so `size` must be a multiple."""
    require_range("--data.image_size", size, 16, 512)
    if size % 16:
        raise UserError(f"--data.image_size is {size}, but must be a multiple of 16.")


class Range(NamedTuple):
    """The inclusive limits of a setting, as in `Annotated[int, Range(1, 8)]`."""

    low: float
    high: float


def require_declared_types(section: str, settings: Any) -> None:
    """Checks each field of the dataclass `settings` against its annotation, and any `Range` in it.

    The command line's parser does this too, but a caller in Python bypasses it.
    """
    annotations = get_type_hints(type(settings), include_extras=True)
    for field in fields(settings):
        value, annotation = getattr(settings, field.name), annotations[field.name]
        annotation, *ranges = (
            get_args(annotation) if get_origin(annotation) is Annotated else [annotation]
        )
        if not _matches_annotation(value, annotation):
            raise UserError(
                f"--{section}.{field.name} is {value!r}, but must be {_describe_type(annotation)}."
            )
        for limits in ranges if value is not None else ():
            require_range(f"--{section}.{field.name}", value, *limits)


def _matches_annotation(value: object, annotation: Any) -> bool:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return isinstance(value, str | int) and value in arguments
    if origin in (Union, UnionType):
        return any(_matches_annotation(value, option) for option in arguments)
    if origin in (list, tuple):
        return isinstance(value, list | tuple) and all(
            _matches_annotation(item, arguments[0]) for item in value
        )
    if annotation in (int, float):
        return isinstance(value, Integral if annotation is int else Real) and not isinstance(
            value, bool
        )
    return annotation is Any or isinstance(value, origin or annotation)


def _describe_type(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return f"one of: {', '.join(map(str, arguments))}"
    if origin in (Union, UnionType):
        return " or ".join(map(_describe_type, arguments))
    if origin in (list, tuple):
        return f"a list, each item {_describe_type(arguments[0])}"
    names = {int: "an integer", float: "a number", bool: "true or false", str: "a string"}
    return "None" if annotation is NoneType else names.get(annotation, f"a {annotation.__name__}")
