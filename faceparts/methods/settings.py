"""What the methods' settings have in common, and how a setting can name a user's component."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, TypeVar

from faceparts.errors import Range, UserError, require_choice
from faceparts.io.checkpoints import convert_scalars
from faceparts.io.plugins import import_object, is_import_path

Settings = TypeVar("Settings")
Component = TypeVar("Component")

LossWeight = Annotated[float, Range(0, 1e6)]
LearningRate = Annotated[float, Range(1e-12, 1e12)]
Fraction = Annotated[float, Range(0, 1)]

COMPONENT_SETTINGS = ("encoder", "grouping")  # whose value may be an import path


@dataclass(frozen=True)
class InputSettings:
    """The settings of a user's method that prediction needs. None until the data determine them."""

    image_size: int | None
    colour: bool | None


def collect_settings(schema: type[Settings], arguments: Mapping[str, Any]) -> Settings:
    """Builds the dataclass `schema` from a constructor's `locals()`.

    NumPy and torch scalars become Python's, and a class becomes its import path, so that a
    checkpoint can store every value.
    """
    values = {field.name: arguments[field.name] for field in fields(schema)}  # type: ignore[arg-type]
    paths = {name: get_import_path(v) for name, v in values.items() if isinstance(v, type)}
    return schema(**values | paths | convert_scalars(values))


def get_import_path(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def build_component(
    option: str,
    choice: str | type,
    builders: Mapping[str, Callable[[Any], Component]],
    base_class: type[Component],
    settings: Any,
) -> Component:
    """Builds the component that the setting `--model.<option>` selects.

    Args:
        option: The setting's name, for error messages.
        choice: A key of `builders`, or a subclass of `base_class`, or the import path of one.
        builders: For each built-in component, a function of `settings`.
        base_class: The component's interface.
        settings: The method's settings. A user's class receives those that its constructor names.
    """
    option = f"--model.{option}"
    if isinstance(choice, str) and not is_import_path(choice):
        require_choice(option, choice, [*builders, "or an import path, such as mine.MyClass"])
        return builders[choice](settings)
    cls = import_object(option, choice) if isinstance(choice, str) else choice
    if not (isinstance(cls, type) and issubclass(cls, base_class)):
        raise UserError(f"{option} {choice} must be a subclass of faceparts.{base_class.__name__}.")
    signature = inspect.signature(cls)
    arguments = {name: v for name, v in vars(settings).items() if name in signature.parameters}
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise UserError(
            f"{option} {choice} cannot be built: {error}. Its constructor receives only the "
            "--model settings that it names, so give any other argument a default."
        ) from None
    return cls(**arguments)


def get_component_paths(settings: Mapping[str, Any]) -> dict[str, str]:
    """Returns the settings whose value is the import path of a user's component."""
    return {n: settings[n] for n in COMPONENT_SETTINGS if is_import_path(settings.get(n))}


def require_components_named(stored: Mapping[str, Any], named: Mapping[str, Any]) -> None:
    """Raises UserError unless the caller has `named` each user's component of the `stored` settings."""
    missing = {
        name: path
        for name, path in get_component_paths(stored).items()
        if not (isinstance(named.get(name), type) or is_import_path(named.get(name)))
    }
    if missing:
        flags = " ".join(f"--model.{name} {path}" for name, path in missing.items())
        keywords = ", ".join(f"{name}={path}" for name, path in missing.items())
        raise UserError(
            f"These weights need code of your own, and a checkpoint imports nothing. If you trust "
            f"it, add {flags}, or in Python {keywords}."
        )
