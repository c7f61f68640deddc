"""The two trainable networks of adapted weights. Each has its own copy of the student."""

import copy
import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparts.methods.hpcapsule.extensions.dense.student import Student
from faceparts.nn.filters import compute_pixel_centres

_ENLARGEMENT = 1.25
_SIDE_SHARPNESS = 10.0
_STUDENT_STRIDE = 16  # the side of its input must be a multiple of this
# In the crop's frame, which is 2 wide.
_SEARCH_RADIUS, _PRIOR_SIGMA = 0.22, 0.07
_SEARCH_GRID_SIZE = 13
_SIMILARITY_SCALE = 30.0


class ClassParser(nn.Module):
    """Maps [B, 3, S, S] crops to [B, 1 + M, S, S] logits of the background and the M classes.

    The logits are the sum of two linear layers. `cluster_head` reads the probabilities of the
    student's dense subparts, which generalizes from one example. `feature_head` reads its features,
    and can place a border inside a subpart. The subparts have no side, so the output of a third,
    `side_head`, is added on the crop's right and subtracted on its left.
    """

    def __init__(self, student: Student, class_count: int) -> None:
        super().__init__()
        self.student = copy.deepcopy(student)
        self.feature_head = nn.Linear(student.cluster_head.in_features, 1 + class_count)
        self.cluster_head = nn.Linear(student.cluster_head.out_features, 1 + class_count, False)
        self.side_head = copy.deepcopy(self.cluster_head)

    def forward(self, images: Tensor) -> Tensor:
        features = self.extract_features(images)
        clusters = self.assign_clusters(features)
        logits = self.feature_head(features) + self.cluster_head(clusters)
        logits = logits + compute_sides(features) * self.side_head(clusters)
        logits = logits.movedim(3, 1).float().contiguous()
        return functional.interpolate(logits, images.shape[-1], mode="bilinear")

    def extract_features(self, images: Tensor) -> Tensor:
        """Returns [B, h, h, D] features of the enlarged crops, in which thin classes are resolved."""
        size = _STUDENT_STRIDE * math.ceil(_ENLARGEMENT * images.shape[-1] / _STUDENT_STRIDE)
        features: Tensor = self.student(functional.interpolate(images, size, mode="bicubic"))
        return features.movedim(1, 3)

    def assign_clusters(self, features: Tensor) -> Tensor:
        """Returns the [..., K] probabilities of the dense subparts, for [..., D] features."""
        logits: Tensor = self.student.cluster_head(features)
        return logits.softmax(-1)


def compute_sides(features: Tensor) -> Tensor:
    """Returns [B, h, h, 1] from -1 on the left to 1 on the right, for [B, h, h, D] features."""
    columns = torch.linspace(-1, 1, features.shape[2], device=features.device)
    return (_SIDE_SHARPNESS * columns).tanh()[:, None].expand_as(features[..., :1])


class LandmarkLocator(nn.Module):
    """Places each landmark relative to the keypoints, and then refines it by a local feature match.

    Attributes:
        anchor_weights: [2, L, P] real and imaginary parts. Each landmark's prior position is that
            combination of the keypoints as complex numbers. NaN if no example showed the landmark.
        descriptors: [L, D] the student's features that each landmark matches.
    """

    anchor_weights: Tensor

    def __init__(self, student: Student, landmark_count: int, point_count: int) -> None:
        super().__init__()
        self.student = copy.deepcopy(student)
        self.register_buffer("anchor_weights", torch.zeros(2, landmark_count, point_count))
        feature_count = student.cluster_head.in_features
        self.descriptors = nn.Parameter(torch.ones(landmark_count, feature_count))

    def forward(self, images: Tensor, points: Tensor) -> Tensor:
        """Returns [B, L, 2] landmarks, given [B, P, 2] keypoints. Both are from -1 to 1."""
        priors = combine_points(self.anchor_weights.nan_to_num(), points)
        is_unseen = self.anchor_weights[0, :, :1].isnan()
        return self.refine_positions(self.student(images), priors).masked_fill(is_unseen, torch.nan)

    def refine_positions(self, features: Tensor, priors: Tensor) -> Tensor:
        """Returns the [B, L, 2] expected positions of the best matches near the `priors`."""
        offsets = _SEARCH_RADIUS * compute_pixel_centres(_SEARCH_GRID_SIZE, priors.device)
        candidates = sample_features(features, priors[:, :, None] + offsets)
        descriptors = functional.normalize(self.descriptors, dim=1)
        similarities = (candidates * descriptors.T[:, :, None]).sum(1)
        log_prior = -offsets.square().sum(1) / (2 * _PRIOR_SIGMA**2)
        weights = (_SIMILARITY_SCALE * similarities + log_prior).softmax(2)
        return priors + (weights[..., None] * offsets).sum(2)


def combine_points(weights: Tensor, points: Tensor) -> Tensor:
    """Multiplies [2, L, P] complex weights by [B, P, 2] points in real arithmetic, as ONNX needs."""
    quarter_turned = torch.stack([-points[..., 1], points[..., 0]], -1)
    return weights[0] @ points + weights[1] @ quarter_turned


def sample_features(features: Tensor, positions: Tensor) -> Tensor:
    """Samples [B, D, H, W] features, scaled to unit length, at [B, L, N, 2] positions from -1 to 1."""
    features = features.float()
    features = features * (features.square().sum(1, keepdim=True) + 1e-6).rsqrt()
    return functional.grid_sample(features, positions, padding_mode="border", align_corners=False)
