"""Our capsule encoder, in which each subpart has a fixed anchor on the face."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparts.methods.hpcapsule.encoder import GRID_SIZE, SubpartEncoder, Subparts
from faceparts.nn import kmeans
from faceparts.nn.filters import compute_pixel_centres
from faceparts.nn.layers import build_conv_block, convert_to_channels_last
from faceparts.nn.precision import autocast_if_training

_CONTEXT_SIZE, _MODE_COUNT = 128, 32
_ATTENTION_SIGMA = 0.2  # in image coordinates, which run from -1 to 1
_MAX_COARSE_SHIFT, _MAX_FINE_SHIFT, _MAX_STRETCH = 0.3, 0.1, 0.4
_ANCHOR_GRID_SIZE = 48


class AnchoredEncoder(SubpartEncoder):
    """Predicts each pose in three steps, from coarse to fine.

    One affine map moves all the anchors with the head, a few shared modes deform them, and attention
    around each result gives a small correction. The arguments are those of `SCAEEncoder`.
    """

    anchors: Tensor  # [K, 2]
    cells: Tensor  # [GRID_SIZE ** 2, 2] the positions of the feature map's cells
    identity: Tensor

    def __init__(
        self, trunk: nn.Module, channels: int, subpart_count: int, initial_scale: float
    ) -> None:
        super().__init__()
        self.scale, self.feature_size = initial_scale, channels
        self.trunk = trunk
        self.context = nn.Sequential(
            build_conv_block(channels, channels, stride=2),
            nn.Flatten(),
            nn.Linear(channels * (GRID_SIZE // 2) ** 2, _CONTEXT_SIZE),
            nn.ReLU(),
        )
        self.head_pose = _build_zeroed_linear(_CONTEXT_SIZE, 6)
        self.modes = nn.Sequential(
            nn.Linear(_CONTEXT_SIZE, _MODE_COUNT),
            _build_zeroed_linear(_MODE_COUNT, subpart_count * 6),
        )
        self.appearance = _build_zeroed_linear(_CONTEXT_SIZE, subpart_count * 4)
        self.attention = nn.Linear(channels, subpart_count)
        self.corrections = nn.Parameter(torch.zeros(subpart_count, channels, 10))
        self.register_buffer("anchors", torch.zeros(subpart_count, 2))
        self.register_buffer("cells", compute_pixel_centres(GRID_SIZE), persistent=False)
        self.register_buffer("identity", torch.eye(2, 3), persistent=False)
        convert_to_channels_last(self)

    def initialize_from_data(self, mean_foreground: Tensor) -> None:
        """Spreads the anchors evenly over the mean face, unless trained weights have set them."""
        if self.anchors.any():
            return
        mask = functional.adaptive_avg_pool2d(mean_foreground[None], _ANCHOR_GRID_SIZE)
        points, weights = compute_pixel_centres(_ANCHOR_GRID_SIZE), mask.flatten().cpu() ** 2
        assignment = kmeans.cluster_points(points, weights, len(self.anchors), restart_count=2)
        self.anchors.copy_(kmeans.compute_centres(points, weights, assignment))

    def forward(self, images: Tensor) -> Subparts:
        batch_size, count = images.shape[0], len(self.anchors)
        # The poses below need more precision than bf16 has.
        with autocast_if_training(self, images):
            features = self.trunk(images)
            context = self.context(features).to(images)
        features = features.flatten(2).mT  # [B, cells, D]

        # Capsules lie along the last axis, since a CPU is slow on rows of two or four numbers.
        head = self.identity + 0.3 * self.head_pose(context).view(batch_size, 2, 3)
        shift, stretch = _split_fields(self.modes(context).view(batch_size, count, 6), [2, 4])
        deformed = self.anchors.T + _MAX_COARSE_SHIFT * shift.tanh()
        position = _apply_linear_part(head, deformed) + head[:, :, 2:]

        feature, corrections = self._attend(features, position, images)
        appearance, fine_shift, fine_stretch = _split_fields(corrections, [4, 2, 4])
        position = position + _MAX_FINE_SHIFT * (0.5 * fine_shift).tanh()
        identity = self.identity[:, :2].reshape(4, 1)
        linear = identity + _MAX_STRETCH * (stretch + 0.5 * fine_stretch).tanh()
        linear = _apply_linear_part(self.scale * head, linear.view(batch_size, 2, -1))
        linear = linear.view(batch_size, 2, 2, count)

        appearance = appearance + self.appearance(context).view(batch_size, count, 4).mT
        logit, tint = appearance.split([1, 3], 1)
        if self.training:  # as in SCAE, the noise pushes presence towards 0 or 1
            logit = logit + 2 * torch.rand_like(logit) - 1
        pose = torch.cat([linear, position[:, :, None]], 2).permute(0, 3, 1, 2)
        return Subparts(logit[:, 0].sigmoid(), pose, (0.5 * tint.tanh()).exp().mT, feature)

    def _attend(self, features: Tensor, position: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
        """Pools around each [B, 2, K] position. Returns [B, K, D] features and [B, K, 10] corrections."""
        # The log of a Gaussian around each position, less a term that the softmax ignores.
        cells = self.cells / _ATTENTION_SIGMA**2
        # Prediction has the true gradient.
        centre = position.detach() if self.training else position
        log_prior = functional.linear(centre.mT, cells, -0.5 * (cells * self.cells).sum(1))
        with autocast_if_training(self, images):  # the corrections are small, so bf16 suffices
            attention = log_prior.add_(self.attention(features).mT).softmax(-1)
            pooled = attention @ features
            corrections = torch.bmm(pooled.transpose(0, 1), self.corrections)
        pooled = pooled.to(images)
        # Flattening makes the gradient contiguous, without which bmm loops over the capsules.
        corrections = corrections.flatten().to(images).view(len(self.anchors), images.shape[0], -1)
        return pooled, corrections.transpose(0, 1)


def _build_zeroed_linear(input_size: int, output_size: int) -> nn.Linear:
    layer = nn.Linear(input_size, output_size)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def _split_fields(capsules: Tensor, sizes: list[int]) -> tuple[Tensor, ...]:
    """Splits [B, K, sum(sizes)] into fields of shape [B, size, K]."""
    return tuple(capsules.mT.contiguous().split(sizes, 1))


def _apply_linear_part(maps: Tensor, points: Tensor) -> Tensor:
    """Maps [B, 2, N] points by the linear part of [B, 2, 3] maps. At this size it beats `@`."""
    return (maps[:, :, :2, None] * points[:, None]).sum(2)
