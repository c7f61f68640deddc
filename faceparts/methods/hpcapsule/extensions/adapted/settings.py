"""The settings of adapted weights. `faceparts adapt` derives all of them from its inputs."""

import json
from dataclasses import dataclass
from typing import Annotated

from faceparts.errors import Range, UserError, require_declared_types, require_image_size
from faceparts.methods.hpcapsule.extensions.dense.checkpoints import DENSE_METHOD
from faceparts.methods.hpcapsule.extensions.dense.settings import DenseSettings
from faceparts.migrations.settings import migrate_settings


@dataclass(frozen=True, kw_only=True)
class AdaptedSettings:
    """The settings as a checkpoint stores them. `AdaptedHPCapsule` documents them."""

    image_size: int
    dense_settings: str
    capsule_settings: str
    class_values: list[int]
    class_names: list[str]
    class_colours: list[int]
    landmark_count: Annotated[int, Range(0, 10_000)]

    def __post_init__(self) -> None:
        require_declared_types("model", self)
        require_image_size(self.image_size)
        if len(self.class_values) != len(self.class_names):
            raise UserError("--model.class_values and --model.class_names differ in length.")
        if self.image_size < (face_size := self.parse_dense_settings().image_size):
            raise UserError(
                f"--data.image_size is {self.image_size}, but these weights need at least {face_size}."
            )

    @classmethod
    def from_dense_settings(cls, settings: DenseSettings) -> "AdaptedSettings":
        """Returns the settings of weights that are not yet adapted to anything."""
        # A JSON string within JSON has backslashes, for which `export` would omit it as a path.
        others = {name: v for name, v in vars(settings).items() if name != "capsule_settings"}
        return cls(
            image_size=settings.image_size,
            dense_settings=json.dumps(others),
            capsule_settings=settings.capsule_settings,
            class_values=[],
            class_names=[],
            class_colours=[],
            landmark_count=0,
        )

    def parse_dense_settings(self) -> DenseSettings:
        """Returns the settings of the weights that adaptation started from."""
        try:
            stored = json.loads(self.dense_settings) | {"capsule_settings": self.capsule_settings}
            current = migrate_settings({"model": stored, "data": {}}, DENSE_METHOD)
            return DenseSettings(**current["model"])
        except (ValueError, TypeError):
            raise UserError(
                "--model.dense_settings is not a JSON object with the settings of hpcapsule_dense. "
                "Adapted weights come from `faceparts adapt`, which sets it."
            ) from None
