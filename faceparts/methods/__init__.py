"""The registry of methods, by the name that a config's `method` gives. Each is imported on first use."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Literal

from faceparts.errors import UserError, require_choice
from faceparts.io.plugins import import_object, is_import_path


@dataclass(frozen=True)
class Method:
    """Where a method's code is, relative to this package.

    Attributes:
        task: Whether it finds parts, or separates identity from view.
        module_path: Its LightningModule.
        recipe: The config whose `data` and `trainer` sections are its defaults.
        builder_path: A callable that builds its network from stored settings without importing
            Lightning. None for a user's method, which only the user's class can build.
    """

    task: Literal["parts", "views"]
    module_path: str
    recipe: str
    builder_path: str | None = None

    @property
    def module(self) -> Any:
        return resolve_name(f"{__name__}.{self.module_path}")

    @property
    def network_builder(self) -> Any:
        return resolve_name(f"{__name__}.{self.builder_path}")

    @property
    def is_builtin(self) -> bool:
        return self.builder_path is not None


METHODS = {
    "hpcapsule": Method(
        "parts", "hpcapsule.module:HPCapsule", "hpcapsule", "hpcapsule.build:build_stored_network"
    ),
    "hpcapsule_dense": Method(
        "parts",
        "hpcapsule.extensions.dense.module:DenseHPCapsule",
        "hpcapsule-dense",
        "hpcapsule.extensions.dense.network:build_stored_network",
    ),
    "hpcapsule_adapted": Method(
        "parts",
        "hpcapsule.extensions.adapted.module:AdaptedHPCapsule",
        "hpcapsule-dense",
        "hpcapsule.extensions.adapted.network:build_stored_network",
    ),
    "factors": Method(
        "parts", "baselines.parts:Factors", "baselines/dff", "baselines.factors:FactorNetwork"
    ),
    "scops": Method(
        "parts", "baselines.parts:Scops", "baselines/scops", "baselines.scops:ScopsNetwork"
    ),
    "mvp": Method("views", "mvp.module:MVP", "mvp", "mvp.build:build_stored_network"),
    "convnet": Method(
        "views", "baselines.views:ConvNet", "baselines/cnn", "baselines.convnets:ConvNetwork"
    ),
    "handcrafted": Method(
        "views",
        "baselines.views:Handcrafted",
        "baselines/pixels",
        "baselines.handcrafted:Descriptor",
    ),
    "custom_parts": Method("parts", "tasks:PartsModule", "hpcapsule"),
    "custom_views": Method("views", "tasks:ViewsModule", "mvp"),
}
BUILTIN_METHODS = [name for name, method in METHODS.items() if method.is_builtin]


def resolve_module_class(name: str | type) -> Any:
    """Returns the LightningModule class for a built-in name, an import path, or the class itself.

    Never pass it a name that was read from a stored file: an import path runs code.
    """
    if isinstance(name, str) and not is_import_path(name):
        require_choice("--method", name, [*BUILTIN_METHODS, "or an import path, such as mine.Mine"])
        return METHODS[name].module
    cls = import_object("--method", name) if isinstance(name, str) else name
    if not isinstance(cls, type):
        raise UserError(f"--method must be a class or its import path, not a {type(cls).__name__}.")
    if getattr(cls, "method", None) not in METHODS:
        raise UserError(
            f"--method {name} must be a subclass of faceparts.PartsModule or ViewsModule, or of "
            "HPCapsule or MVP."
        )
    return cls
