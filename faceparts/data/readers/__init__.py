"""Data set readers. Each lists the records of one data set in its native layout."""

from importlib import import_module
from pathlib import Path
from types import ModuleType

from faceparts.data.readers.layout import Selection
from faceparts.data.records import Listing
from faceparts.errors import UserError, require_choice

DATASETS = (
    "rendered",
    "folder",
    "london",
    "pointing04",
    "multipie",
    "bp4d",
    "celeba",
    "celebamask",
    "mtfl",
    "300w",
    "fairface",
    "cfp",
)
_MODULE_NAMES = {"300w": "ibug300w"}  # a module's name cannot start with a digit


def require_subset(dataset: str, subset: str | None) -> None:
    if subset is not None:
        require_choice(f"--data.subset of {dataset}", subset, _import_reader(dataset).SUBSETS)


def read(dataset: str, root: str | None, selection: Selection) -> Listing:
    """Lists the selected records of one of `DATASETS`, which is stored under `root`."""
    reader = _import_reader(dataset)
    require_subset(dataset, selection.subset)
    if dataset == "rendered" and root is not None:
        raise UserError(
            "--data.root needs a --data.dataset, such as folder: the default is rendered."
        )
    if dataset != "rendered" and root is None:
        raise UserError(f"--data.dataset {dataset} needs --data.root, the directory that holds it.")
    if root is not None and not Path(root).is_dir():
        raise UserError(f"--data.root {root} is not a directory. Give the root of {dataset}.")
    listing: Listing = reader.read(Path(root or ""), selection)
    if not listing.records:
        reasons = "; ".join(f"{count} {reason}" for reason, count in listing.skipped.items())
        raise UserError(f"No image of {dataset} is left in {root}. Skipped: {reasons}.")
    return listing


def _import_reader(dataset: str) -> ModuleType:
    require_choice("--data.dataset", dataset, DATASETS)
    return import_module(f"{__name__}.{_MODULE_NAMES.get(dataset, dataset)}")
