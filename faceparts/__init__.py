"""HP-Capsule and the Multi-View Perceptron. Start with `faceparts.load`."""

from os import PathLike
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from faceparts.errors import UserError
from faceparts.version import VERSION as __version__

if TYPE_CHECKING:
    from faceparts.adaptation.command import adapt
    from faceparts.data.faces import FacesDataModule
    from faceparts.data.pairs import PairsDataModule
    from faceparts.data.records import Listing, Record
    from faceparts.inference.model import Model
    from faceparts.methods.hpcapsule.encoder import SubpartEncoder, Subparts
    from faceparts.methods.hpcapsule.extensions.dense.module import DenseHPCapsule
    from faceparts.methods.hpcapsule.grouping import PartGrouping
    from faceparts.methods.hpcapsule.module import HPCapsule
    from faceparts.methods.mvp.module import MVP
    from faceparts.methods.mvp.network import IdentityEncoder
    from faceparts.methods.tasks import PartsModule, ViewsModule
    from faceparts.types import Hierarchy, Parts

__all__ = [
    "MVP",
    "DenseHPCapsule",
    "FacesDataModule",
    "HPCapsule",
    "Hierarchy",
    "IdentityEncoder",
    "Listing",
    "PairsDataModule",
    "PartGrouping",
    "Parts",
    "PartsModule",
    "Record",
    "SubpartEncoder",
    "Subparts",
    "UserError",
    "ViewsModule",
    "__version__",
    "adapt",
    "load",
]

# Imported on first use, since torch and Lightning take seconds.
_MODULE_BY_NAME = {
    "adapt": "adaptation.command",
    "HPCapsule": "methods.hpcapsule.module",
    "DenseHPCapsule": "methods.hpcapsule.extensions.dense.module",
    "MVP": "methods.mvp.module",
    "IdentityEncoder": "methods.mvp.network",
    "PartsModule": "methods.tasks",
    "ViewsModule": "methods.tasks",
    "SubpartEncoder": "methods.hpcapsule.encoder",
    "Subparts": "methods.hpcapsule.encoder",
    "PartGrouping": "methods.hpcapsule.grouping",
    "FacesDataModule": "data.faces",
    "PairsDataModule": "data.pairs",
    "Listing": "data.records",
    "Record": "data.records",
    "Hierarchy": "types",
    "Parts": "types",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(f"{__name__}.{_MODULE_BY_NAME[name]}:{name}")


def __dir__() -> list[str]:
    return __all__


def load(
    source: str | PathLike[str] | None = None,
    device: str = "cpu",
    *,
    method: str | type | None = None,
    encoder: str | type | None = None,
    grouping: str | type | None = None,
) -> "Model":
    """Loads a trained model for prediction.

    A checkpoint imports nothing, so name any class of your own that it was trained with.

    Args:
        source: A finished run's directory, a checkpoint, "shipped-mvp", or by default "shipped".
        device: A torch device, such as "cuda".
        method: Your subclass of a module, or its import path.
        encoder: Likewise, your `--model.encoder`.
        grouping: Likewise, your `--model.grouping`.
    """
    from faceparts.inference.model import Model  # here, so that importing the package is instant

    return Model(source, device, method, encoder, grouping)
