"""The types and ranges of MVP's settings. `MVP.__init__` has their defaults and documentation."""

from dataclasses import dataclass
from typing import Annotated, Literal

from faceparts.errors import Range, UserError, require_declared_types, require_image_size
from faceparts.methods.settings import Fraction, LearningRate, LossWeight


@dataclass(frozen=True)
class MVPSettings:
    """The validated arguments of `MVP`."""

    image_size: Annotated[int, Range(16, 128)]
    colour: bool
    encoder: str
    dense_input: Literal["root", "contrast"]
    backbone: str | None
    pretrained: bool
    identity_units: Annotated[int, Range(1, 8192)]
    view_units: Annotated[int, Range(1, 256)]
    reconstruction_units: Annotated[int, Range(1, 8192)]
    view: Literal["discrete", "continuous"]
    samples: Annotated[int, Range(1, 1000)]
    gradient: Literal["winner", "weighted"]
    proposals: Literal["uniform", "winners"]
    synthesis: Literal["search", "winners"]
    view_sigma: Annotated[float, Range(0.1, 180)]
    image_weight: LossWeight
    identity_weight: LossWeight
    identity_sharpness: Annotated[float, Range(0.1, 100)]
    identity_margin: Fraction
    matching_weight: LossWeight
    yaw_weight: LossWeight
    turned_pairs: Annotated[int, Range(0, 4096)]
    shipped_turner: bool
    shipped_frontalizer: bool
    learning_rate: LearningRate
    weight_decay: Annotated[float, Range(0, 10)]

    def __post_init__(self) -> None:
        require_declared_types("model", self)
        require_image_size(self.image_size)
        if self.shipped_turner and self.turned_pairs:
            raise UserError("--model.shipped_turner needs --model.turned_pairs 0.")
        if self.shipped_frontalizer and not self.shipped_turner:
            raise UserError("--model.shipped_frontalizer needs --model.shipped_turner true.")
        if self.backbone and self.encoder == "dense":
            raise UserError("--model.backbone needs --model.encoder convolutional or frozen.")
