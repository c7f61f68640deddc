"""What the dense subparts predict with: the student, and the frozen capsules for the hierarchy."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparts.methods.hpcapsule.build import build_network
from faceparts.methods.hpcapsule.extensions.dense.settings import (
    PART_COUNT,
    DenseSettings,
    parse_capsule_settings,
)
from faceparts.methods.hpcapsule.extensions.dense.student import (
    CLASS_COUNT,
    EYE,
    SKIN,
    Student,
    compute_expected_positions,
)
from faceparts.nn import affine
from faceparts.nn.filters import cache_constant, compute_local_mean, resize_bilinear
from faceparts.types import Hierarchy, Parts

_SIDE_SHARPNESS = 4.0  # so that the two eyes do not share a pixel, and both lose it to the skin
# Of the crop; a smaller feature counts as hidden. A profile shows little of its nose and mouth.
_MIN_EYE_AREA, _MIN_NOSE_OR_MOUTH_AREA = 0.002, 0.0005
_MIN_EYE_RATIO = 0.25  # of the other eye's area; a near-profile shows only the far brow's tip
_OUTLINE_SIGMA = 0.02  # of the crop's side
_MAX_OUTLINE_LOGIT, _OUTLINE_SHARPNESS = 4.0, 1.5
_MARGIN_SHARPNESS = 12.0


class DenseNetwork(nn.Module):
    """The student gives the parts and the points, and the capsules give the hierarchy.

    Attributes:
        landmark_parts: The index of the part that each of the five landmarks lies on.
    """

    part_count = PART_COUNT
    landmark_parts = (0, 1, 2, 3, 3)

    def __init__(self, settings: DenseSettings) -> None:
        super().__init__()
        capsule_settings = parse_capsule_settings(settings.capsule_settings)
        self.capsules = build_network(
            capsule_settings, capsule_settings.encoder, capsule_settings.grouping
        )
        self.capsules.eval().requires_grad_(False)
        self.student = Student(capsule_settings.points if settings.point_weight else 0)
        self.settings, self.point_count = settings, capsule_settings.points

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.capsules.eval()  # which also freezes the statistics of their batch norms
        return self

    def forward(self, images: Tensor) -> tuple[Parts, Hierarchy]:
        """Parses [B, 3, S, S] face crops whose values run from 0 to 1."""
        return self.segment(images), self.parse(images)

    def segment(self, images: Tensor) -> Parts:
        """Returns the first result of `forward`."""
        features, size = self.student(images), images.shape[-1]
        logits = smooth_face_outline(self.student.part_head(features).float().contiguous())
        # Upsampling the logits, and not the probabilities, keeps the borders smooth.
        logits = resize_bilinear(logits, size)
        points = affine.to_pixels(self._locate_points(images, features), size)
        return Parts.from_maps(compute_part_maps(logits), points)

    def parse(self, images: Tensor) -> Hierarchy:
        """Returns the second result of `forward`."""
        subparts = self.capsules.encode(self.downsample_images(images))
        relations = self.capsules.compute_relations(subparts)
        return self.capsules.build_hierarchy(subparts, relations, images.shape[-1])

    def downsample_images(self, images: Tensor) -> Tensor:
        """Resizes crops to the capsules' size, as a matrix product, which ONNX computes alike."""
        matrix = _get_resize_matrix(
            images.shape[-1], self.capsules.settings.image_size, images.device, images.dtype
        )
        return matrix @ images @ matrix.T

    def _locate_points(self, images: Tensor, features: Tensor) -> Tensor:
        """Returns [B, P, 2] from -1 to 1: the student's keypoints or, if it has none, the capsules'."""
        if self.student.point_head:
            return compute_expected_positions(self.student.point_head(features).float())
        pose = self.capsules.encode(self.downsample_images(images)).pose
        points: Tensor = self.capsules.keypoints(self.capsules.bank.compute_positions(pose))
        return points


def smooth_face_outline(logits: Tensor) -> Tensor:
    """Returns the part head's [B, 6, H, W] logits, changed so that the skin is usually in one piece.

    It blurs the log-odds of the face, which removes small islands, and keeps a margin of skin around
    the features, so that one at the face's edge does not cut off the skin beside it.
    """
    background, features, skin, side = logits.split([1, 3, 1, 1], 1)
    log_odds = torch.cat([features, skin], 1).logsumexp(1, keepdim=True) - background
    log_odds = log_odds.clamp(-_MAX_OUTLINE_LOGIT, _MAX_OUTLINE_LOGIT)
    log_odds = _OUTLINE_SHARPNESS * compute_local_mean(log_odds, _OUTLINE_SIGMA)
    is_feature = logits[:, :CLASS_COUNT].softmax(1)[:, EYE:SKIN].sum(1, keepdim=True)
    margin = _MARGIN_SHARPNESS * (functional.max_pool2d(is_feature, 3, 1, 1) - 0.5)
    face = torch.cat([features, skin.maximum(background)], 1)  # former background becomes skin
    return torch.cat([face.logsumexp(1, keepdim=True) - log_odds.maximum(margin), face, side], 1)


def compute_part_maps(logits: Tensor) -> Tensor:
    """Converts the part head's [B, 6, H, W] logits to the maps of the five parts.

    A feature that is not in view leaves at most a few stray pixels, which go to the skin.
    """
    _, eye, nose, mouth, skin = logits[:, :CLASS_COUNT].softmax(1).split(1, 1)
    right_eye = eye * (_SIDE_SHARPNESS * logits[:, CLASS_COUNT:]).sigmoid()
    features = torch.cat([eye - right_eye, right_eye, nose, mouth], 1)
    areas = features.detach().round().mean((2, 3), keepdim=True)
    eye_areas, other_areas = areas.split(2, 1)
    min_eye_area = (_MIN_EYE_RATIO * eye_areas.amax(1, keepdim=True)).clamp(min=_MIN_EYE_AREA)
    is_visible = torch.cat([eye_areas >= min_eye_area, other_areas >= _MIN_NOSE_OR_MOUTH_AREA], 1)
    visible = features * is_visible
    return torch.cat([visible, skin + (features - visible).sum(1, keepdim=True)], 1)


@cache_constant
def _get_resize_matrix(
    input_size: int, output_size: int, device: torch.device, dtype: torch.dtype
) -> Tensor:
    """Returns the [output_size, input_size] weights of antialiased bilinear interpolation."""
    scale = input_size / output_size
    outputs, inputs = (torch.arange(n, device=device) + 0.5 for n in (output_size, input_size))
    weights = (1 - (scale * outputs[:, None] - inputs).abs() / max(scale, 1)).relu()
    return (weights / weights.sum(1, keepdim=True)).to(dtype)


def build_stored_network(**stored: Any) -> nn.Module:
    """Builds the network from a checkpoint's complete settings, without importing Lightning."""
    return DenseNetwork(DenseSettings(**stored))
