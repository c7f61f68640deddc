"""What the readers share: the selection of a data set's records, and the error for a wrong root."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import dedent, indent
from typing import Literal

from faceparts.errors import UserError

# HP-Capsule's paper excludes profiles, in which half of the parts are hidden.
_MAX_PARTS_YAW = 60
EXCLUDED_YAW_REASON = f"turned past {_MAX_PARTS_YAW} degrees (--data.subset all keeps them)"


@dataclass(frozen=True)
class Selection:
    """The settings that readers use. `CropsDataModule` documents them."""

    task: Literal["parts", "views"]
    subset: str | None = None
    people: int | None = None
    neutral_light: int = 7
    frame_step: int = 10
    # The repr names the crop cache, which all folds and layouts share.
    fold: int = field(default=1, repr=False)
    layout: str | None = field(default=None, repr=False)

    def excludes_yaw(self, yaw: float) -> bool:
        return self.task == "parts" and self.subset != "all" and abs(yaw) > _MAX_PARTS_YAW


def require_components(root: Path, expected_tree: str, components: Mapping[str, object]) -> None:
    """Raises UserError, showing `expected_tree`, if the value of any component is falsy."""
    if missing := [name for name, value in components.items() if not value]:
        tree = indent(dedent(expected_tree).strip("\n"), "  ")
        raise UserError(f"{root} lacks {'; '.join(missing)}. --data.root should hold:\n{tree}")
