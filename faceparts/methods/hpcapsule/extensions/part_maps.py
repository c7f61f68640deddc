"""Our ways from rendered maps to each part's fraction of each pixel. All maps are [B, n, H, W]."""

import torch
from torch import Tensor, nn

from faceparts.detection.foreground import PretrainedForegroundNetwork
from faceparts.methods.hpcapsule.decoder import compute_foreground
from faceparts.methods.hpcapsule.grouping import normalize_maps
from faceparts.nn.filters import gaussian_blur

_BORDER_LEVEL = 0.45  # a feature ends where its map falls to this fraction of its usual height
_SHARPNESS = 12.0  # of the soft borders
_MIN_FOREGROUND_IOU = 0.7


class LearnedForeground(nn.Module):
    """Bounds the parts by the shipped foreground network, if that suits the training images.

    Attributes:
        enabled: False if the network disagrees with the training foreground, as it does on images
            that are not faces. The subparts then bound the parts.
    """

    enabled: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.network = PretrainedForegroundNetwork()
        self.register_buffer("enabled", torch.tensor(True))

    def fit(self, images: Tensor, foreground: Tensor) -> None:
        """Compares the network's result on [N, 3, S, S] images with their [N, S, S] foreground."""
        estimate, expected = self.network.predict_mask(images) > 0.5, foreground > 0.5
        intersection, union = (estimate & expected).sum(), (estimate | expected).sum()
        self.enabled.copy_(intersection >= _MIN_FOREGROUND_IOU * union)

    def forward(self, images: Tensor, subpart_foreground: Tensor) -> Tensor:
        # Only near the subparts, which leaves out a neighbour's face.
        vicinity = (8 * gaussian_blur(subpart_foreground, 0.12)).clamp(max=1)
        estimate = self.network.predict_mask(images)[:, None] * vicinity
        return torch.where(self.enabled, estimate, subpart_foreground)


def smooth_maps(maps: Tensor, foreground: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
    """Blurs the maps, and rounds off the foreground's border."""
    if not smoothing:
        return maps, foreground
    foreground = (_SHARPNESS * (gaussian_blur(foreground, smoothing / 2) - 0.5)).sigmoid()
    return gaussian_blur(maps, smoothing), foreground


def normalize_smoothed_maps(maps: Tensor, foreground: Tensor, smoothing: float) -> Tensor:
    """`normalize_maps` after a blur of width `smoothing`, a fraction of the image's side."""
    return normalize_maps(*smooth_maps(maps, foreground, smoothing))


def compose_feature_masks(
    masks: Tensor, coverage: Tensor, images: Tensor, learned: LearnedForeground | None
) -> Tensor:
    """Returns M part maps from M - 1 feature masks, and the `coverage` of the last part's subparts."""
    foreground = compute_foreground(coverage)
    if learned is not None:
        foreground = learned(images, foreground)
    # A feature at the edge of a turned face is still on the face, with a margin of skin.
    margin = 4 * gaussian_blur(masks.sum(1, keepdim=True), 0.03)
    foreground = gaussian_blur(torch.maximum(foreground, margin.clamp(max=1)), 0.03)
    return append_skin_part(masks, (_SHARPNESS * (foreground - 0.5)).sigmoid())


def append_skin_part(scores: Tensor, foreground: Tensor) -> Tensor:
    """Returns M part maps from M - 1 features' scores. The last is the rest of the foreground."""
    # Skin also takes the seam between two features and the face's border, which keeps it connected.
    overlap = scores.sum(1, keepdim=True) - scores.amax(1, keepdim=True)
    border = 8 * (0.8 - gaussian_blur(foreground, 0.025)).relu()
    logits = torch.cat([scores, _BORDER_LEVEL + overlap + border], 1)
    return foreground * logits.mul_(_SHARPNESS).softmax(1)
