"""The valid settings of the dense subparts. `DenseHPCapsule` documents them and has their defaults."""

import json
from dataclasses import dataclass
from typing import Annotated

from faceparts.errors import Range, UserError, require_declared_types, require_image_size
from faceparts.methods.hpcapsule.settings import HPCapsuleSettings
from faceparts.methods.settings import Fraction, LearningRate, LossWeight, get_component_paths

PART_COUNT = 5
MIN_PHOTO_COUNT = 16


@dataclass(frozen=True, kw_only=True)
class DenseSettings:
    """The settings as a checkpoint stores them. Constructing it validates them."""

    image_size: int
    capsule_settings: str
    photos: Annotated[int, Range(MIN_PHOTO_COUNT, 10_000)]
    rendered_faces: Annotated[int, Range(0, 5000)]
    backbone: str
    backbone_layers: list[int]
    backbone_size: Annotated[int, Range(64, 1024)]
    pretrained: bool
    pretrained_student: bool
    teacher_steps: Annotated[int, Range(1, 100_000)]
    recolour: Annotated[float, Range(0, 2)]
    decolour: Fraction
    occlude: Fraction
    point_weight: LossWeight
    side_weight: LossWeight
    subpart_weight: LossWeight
    learning_rate: LearningRate
    weight_decay: Fraction

    def __post_init__(self) -> None:
        require_declared_types("model", self)
        require_image_size(self.image_size)
        if not self.backbone_layers:
            raise UserError("--model.backbone_layers is empty, but needs at least one block index.")
        parse_capsule_settings(self.capsule_settings)


def parse_capsule_settings(text: str) -> HPCapsuleSettings:
    """Parses the JSON of `capsule_settings`, and refuses capsules that the teacher cannot use."""
    try:
        settings = HPCapsuleSettings(**json.loads(text))
    except (ValueError, TypeError):
        raise UserError(
            "--model.capsule_settings must be a JSON object with every setting of hpcapsule. "
            "Omit it: --init_ckpt sets it."
        ) from None
    if get_component_paths(vars(settings)):
        raise UserError("Dense subparts need capsules with a built-in encoder and grouping.")
    if (settings.parts, settings.grouping) != (PART_COUNT, "votes"):
        raise UserError(
            "Dense subparts need capsules with the five standard parts (two eyes, nose, mouth and "
            f"the rest), from --model.parts {PART_COUNT} and --model.grouping votes. These have "
            f"{settings.parts} parts and the grouping {settings.grouping}."
        )
    return settings
