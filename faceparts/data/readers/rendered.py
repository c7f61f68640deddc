"""The rendered data sets, behind the same interface as the photographed ones."""

from pathlib import Path

from faceparts.data.readers.layout import Selection
from faceparts.data.records import Listing
from faceparts.data.rendered import portraits, views
from faceparts.errors import UserError, require_choice

_PORTRAIT_SUBSETS = ("standard", "varied", *portraits.FOREHEADS)
SUBSETS = tuple(dict.fromkeys([*_PORTRAIT_SUBSETS, "turning", "crowd", *views.STUDIOS]))


def read(root: Path, selection: Selection) -> Listing:
    subset = selection.subset or "standard"
    if selection.task == "views" and subset == "turning":
        return portraits.build_yaw_sweep_listing(selection.people)
    if selection.task == "views":
        if subset in portraits.FOREHEADS:
            raise UserError(f"--data.subset {subset} is for part methods, and has no views.")
        # Views have no varied set, but stored runs may name it.
        studio = views.STUDIOS.get(subset, views.Studio())
        return views.build_listing(selection.people, studio, crowd=subset == "crowd")
    require_choice("--data.subset of rendered portraits", subset, _PORTRAIT_SUBSETS)
    return portraits.build_listing(
        selection.people, subset == "varied", portraits.FOREHEADS.get(subset)
    )
