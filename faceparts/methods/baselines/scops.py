"""SCOPS (Hung et al., 2019), written from its description: the network and its losses."""

from dataclasses import dataclass
from typing import Annotated, Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparts.errors import Range, require_declared_types
from faceparts.methods.baselines.alignment import AligningSegmenter
from faceparts.methods.settings import Fraction, LearningRate, LossWeight
from faceparts.nn.backbones import Backbone
from faceparts.nn.filters import compute_pixel_centres
from faceparts.nn.layers import build_conv_block, convert_to_channels_last
from faceparts.ops.sampling import grid_sample
from faceparts.types import compute_centroids

_SEGMENTATION_LAYERS = [1, 2, 3]
SEMANTIC_LAYERS = [2, 3]
_HEAD_CHANNELS = 32


@dataclass(frozen=True)
class ScopsSettings:
    """The validated arguments of `Scops`."""

    image_size: Annotated[int, Range(8, 4096)]
    parts: Annotated[int, Range(2, 64)]
    looks: Annotated[int, Range(1, 4)]
    detailed_share: Fraction
    backbone: str
    pretrained: bool
    concentration_weight: LossWeight
    equivariance_weight: LossWeight
    centroid_weight: LossWeight
    semantic_weight: LossWeight
    orthonormality_weight: LossWeight
    foreground_weight: LossWeight
    warp_rotation: Annotated[float, Range(0, 180)]
    learning_rate: LearningRate

    def __post_init__(self) -> None:
        require_declared_types("model", self)


class ScopsNetwork(AligningSegmenter):
    """Restores resolution by skip connections, at half the cost of the original's dilation.

    Args:
        settings: Every field of `ScopsSettings`.
    """

    def __init__(self, **settings: Any) -> None:
        config = ScopsSettings(**settings)
        super().__init__(config.parts)
        self.settings = config
        self.backbone = Backbone(config.backbone, _SEGMENTATION_LAYERS, max(config.image_size, 64))
        self.laterals = nn.ModuleList(
            nn.Conv2d(channel_count, _HEAD_CHANNELS, 1) for channel_count in self.backbone.channels
        )
        self.head = nn.Sequential(
            build_conv_block(_HEAD_CHANNELS, _HEAD_CHANNELS),
            nn.Conv2d(_HEAD_CHANNELS, config.parts + 1, 3, padding=1),
        )
        convert_to_channels_last(self)

    def forward(self, images: Tensor, size: int) -> Tensor:
        """Returns [B, M + 1, size, size] log-probabilities, with the background's first."""
        levels = [
            lateral(maps)
            for lateral, maps in zip(self.laterals, self.backbone(images), strict=True)
        ]
        merged = sum(
            functional.interpolate(maps, levels[0].shape[2:], mode="bilinear") for maps in levels
        )
        logits = functional.interpolate(self.head(merged), size, mode="bilinear")
        return logits.contiguous().log_softmax(1)

    def compute_part_maps(self, images: Tensor) -> Tensor:
        log_maps: Tensor = self(images, images.shape[-1])
        return log_maps[:, 1:].exp()


def sample_warp_grids(warps: Tensor, size: int) -> Tensor:
    """Returns [B, size, size, 2] grids: the affine `warps`, deformed by 5 x 5 random offsets."""
    offsets = 0.04 * torch.randn(len(warps), 2, 5, 5, device=warps.device)
    deformation = functional.interpolate(offsets, size, mode="bicubic").permute(0, 2, 3, 1)
    return functional.affine_grid(warps, [len(warps), 1, size, size], False) + deformation


def compute_concentration_loss(maps: Tensor) -> Tensor:
    """Returns the area-weighted spatial variance of [B, M, H, W] maps.

    Without that weighting, most parts shrink to a few pixels.
    """
    positions = compute_pixel_centres(maps.shape[-1], maps.device)
    distances = (positions - _compute_centroids(maps)[:, :, None]).square().sum(-1)
    weights = maps.flatten(2) + 1e-6
    return ((weights * distances).sum((1, 2)) / weights.sum((1, 2))).mean()


def compute_equivariance_losses(
    maps: Tensor, log_warped_maps: Tensor, grids: Tensor
) -> dict[str, Tensor]:
    """Compares the warped maps of an image with the maps of the warped image.

    Args:
        maps: [B, M + 1, s, s] probabilities for the images.
        log_warped_maps: [B, M + 1, s, s] log-probabilities for the warped images.
        grids: The [B, S, S, 2] grids that warped the images.

    Returns:
        The KL divergence as `equivariance`, and the centroids' squared distance as `centroid`.
    """
    grids = functional.adaptive_avg_pool2d(grids.permute(0, 3, 1, 2), maps.shape[-1])
    grids = grids.permute(0, 2, 3, 1)
    is_inside = (grids.abs() < 1).all(-1)[:, None]
    expected = grid_sample(maps, grids, "border")
    divergence = expected * ((expected + 1e-6).log() - log_warped_maps)
    actual = log_warped_maps.exp()
    equivariance = (divergence * is_inside).sum(1).mean()
    offsets = torch.sub(*(_compute_centroids(m[:, 1:] * is_inside) for m in (expected, actual)))
    return {"equivariance": equivariance, "centroid": offsets.square().sum(-1).mean()}


def compute_semantic_loss(maps: Tensor, basis: Tensor, features: Tensor, mask: Tensor) -> Tensor:
    """Returns the squared error of reconstructing the foreground's features from the parts.

    Args:
        maps: [B, M, s, s] part probabilities.
        basis: [M, D] a feature vector for each part.
        features: [B, D, h, h] from the frozen backbone.
        mask: [B, 1, s, s] the foreground.
    """
    stride, remainder = divmod(maps.shape[-1], features.shape[-1])
    # Adaptive only where it must be, since on CUDA that has no deterministic gradient.
    maps, mask = (
        functional.adaptive_avg_pool2d(x, features.shape[-1])
        if remainder
        else functional.avg_pool2d(x, stride)
        for x in (maps, mask)
    )
    reconstruction = torch.einsum("bmhw,md->bdhw", maps, basis.relu())
    return (reconstruction - features * mask).square().sum(1).mean()


def compute_orthonormality_loss(basis: Tensor) -> Tensor:
    directions = functional.normalize(basis.relu())
    return (directions @ directions.T - torch.eye(len(basis), device=basis.device)).square().sum()


def _compute_centroids(maps: Tensor) -> Tensor:
    """Returns [B, M, 2] centroids, from -1 to 1."""
    return (2 * compute_centroids(maps + 1e-6) + 1) / maps.shape[-1] - 1
