"""The valid values of HP-Capsule's settings. `HPCapsule` documents them and has their defaults."""

from dataclasses import dataclass
from typing import Annotated, Literal

from faceparts.errors import Range, UserError, require_declared_types, require_image_size
from faceparts.methods.settings import Fraction, LearningRate, LossWeight
from faceparts.ops import Backend


@dataclass(frozen=True, kw_only=True)
class HPCapsuleSettings:
    """The settings as a checkpoint stores them. Constructing it validates them."""

    image_size: int
    backend: Backend
    subparts: Annotated[int, Range(2, 1000)]
    parts: Annotated[int, Range(2, 64)]
    points: Annotated[int, Range(1, 256)]
    template_size: Annotated[int, Range(4, 128)]
    template_scale: Annotated[float, Range(0.02, 2)]
    width: Annotated[int, Range(4, 256)]
    first_radius: Annotated[float, Range(0.1, 1.5)]
    encoder: str
    trunk: str | None
    pixels: Literal["relative", "plain"]
    signed: bool
    vaf: Literal["continuous", "printed", "none"]
    threshold: Annotated[float, Range(0, 0.95)]
    active: Annotated[float, Range(0.5, 1000)]
    first_sigma: Annotated[float, Range(1e-3, 10)]
    sigma: Annotated[float, Range(1e-3, 10)]
    flatten_light: Fraction
    detail_emphasis: Annotated[float, Range(0, 100)]
    recolour: Annotated[float, Range(0, 2)]
    decolour: Fraction
    occlude: Fraction
    looks: Annotated[int, Range(1, 4)]
    relations: Literal["tpm", "kmeans"]
    grouping: str
    keep_outlines: bool
    freeze_batch_norm: bool = False  # a dense checkpoint may not store it
    foreground: Literal["subparts", "outline"]
    smoothing: Annotated[float, Range(0, 0.5)]
    presence_weight: LossWeight
    concentration_weight: LossWeight
    balance_weight: LossWeight
    classification_weight: LossWeight
    silhouette_weight: LossWeight
    silhouette_size: Annotated[int, Range(4, 256)] = 16  # a dense checkpoint may not store it
    relation_weight: LossWeight
    decision_weight: LossWeight
    likeness_weight: LossWeight
    consistency_weight: LossWeight
    drift_weight: LossWeight
    feature_weight: LossWeight
    backbone: str
    pretrained: bool
    optimiser: Literal["adam", "muon"]
    learning_rate: LearningRate
    template_learning_rate: Annotated[float, Range(0, 1e12)]
    visibility_pace: Annotated[float, Range(0, 100)]
    stage_two_share: Fraction
    patience: Annotated[int, Range(1, 10**6)]

    def __post_init__(self) -> None:
        require_declared_types("model", self)
        require_image_size(self.image_size)
        if self.parts > self.subparts:
            raise UserError(
                f"--model.parts is {self.parts}, but cannot exceed the {self.subparts} subparts."
            )
        if self.trunk and self.encoder not in ("anchored", "scae"):
            raise UserError("--model.trunk needs --model.encoder anchored or scae.")
