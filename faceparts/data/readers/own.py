"""Runs a user-defined reader, named as `--data.dataset module.function`."""

import inspect
from pathlib import Path

from faceparts.data.readers.layout import Selection
from faceparts.data.records import Listing, Record
from faceparts.errors import UserError
from faceparts.io.plugins import import_object


def read(dataset: str, root: str | None, selection: Selection) -> Listing:
    """Calls the function with the root and, optionally, the Selection, for Records or a Listing."""
    function = import_object("--data.dataset", dataset)
    if not callable(function):
        raise UserError(f"--data.dataset {dataset} is not a function. Name one, such as mine.read.")
    directory = Path(root or ".").absolute()
    if not directory.is_dir():
        raise UserError(f"--data.root {root} is not a directory.")
    result = function(*(directory, selection)[: len(inspect.signature(function).parameters)])
    listing = result if isinstance(result, Listing) else Listing(list(result or []))
    if not listing.records or not all(isinstance(item, Record) for item in listing.records):
        raise UserError(f"{dataset} must return a faceparts.Record for each face in {directory}.")
    if listing.root is None and not listing.rendered:
        listing.root = directory
    return listing
