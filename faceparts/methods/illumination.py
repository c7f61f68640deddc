"""Illumination normalization, and the measure of detail that separates features from plain skin.

These are our additions. HP-Capsule's extensions and the baselines that use our grouping share them.
Images are [B, C, H, W] and foreground masks [B, H, W], both from 0 to 1. Blur widths are fractions
of the image's side.
"""

import torch
from torch import Tensor

from faceparts.nn.filters import gaussian_blur, resize_bilinear

SKIN_LEVEL = 0.5  # the value of plain skin after normalization
AXIS_WEIGHTS = (1.0, 1.5)  # of x and y in K-means, since facial features are wider than tall
_DETAIL_BLUR = 0.14  # a narrower blur would remove the nose's shading too
_BORDER_BLUR = 0.045  # the face's contour has detail too, but is not a feature


def estimate_illumination(images: Tensor, foreground: Tensor, blur: float) -> Tensor:
    """Returns the divisor that maps skin of any tone, under any light, to `SKIN_LEVEL`.

    With `blur` 0 it is the foreground's mean colour, of shape [B, C, 1, 1].
    """
    weighted = torch.cat([images * foreground[:, None], foreground[:, None]], 1)
    if not blur:
        sums = weighted.mean((2, 3), keepdim=True)
        return (sums[:, :-1] / (sums[:, -1:] + 1e-3) + 0.02) / SKIN_LEVEL
    sums = gaussian_blur(weighted, blur, size=16)  # illumination is smooth, so 16 px suffice
    coarse = (sums[:, :-1] / (sums[:, -1:] + 1e-3) + 0.02) / SKIN_LEVEL
    return resize_bilinear(coarse, images.shape[-1])


def normalize_illumination(images: Tensor, foreground: Tensor, blur: float) -> Tensor:
    """Divides the images by their illumination, and clips them at 1."""
    return (images / estimate_illumination(images, foreground, blur)).clamp_(max=1)


def compute_squared_detail(normalized: Tensor, foreground: Tensor) -> Tensor:
    """Returns each foreground pixel's squared difference from plain skin, of shape [B, H, W]."""
    return (normalized - SKIN_LEVEL).square_().sum(1).mul_(foreground)


def compute_detail(images: Tensor, foreground: Tensor, blur: float = _DETAIL_BLUR) -> Tensor:
    """Returns each foreground pixel's distance from plain skin, of shape [B, H, W]."""
    normalized = normalize_illumination(images, foreground, blur)
    return compute_squared_detail(normalized, foreground).sqrt()


def compute_detail_mask(images: Tensor, foreground: Tensor, fraction: float) -> Tensor:
    """Returns a [B, H, W] mask that is 1 on the most detailed `fraction` of each face."""
    detail = gaussian_blur(compute_detail(images, foreground), 0.024)
    return select_most_detailed(detail, foreground, fraction).to(foreground)


def select_most_detailed(detail: Tensor, foreground: Tensor, fraction: float) -> Tensor:
    """Selects the `fraction` of each face's interior that has the highest [..., H, W] `detail`."""
    depth = gaussian_blur(foreground.float(), _BORDER_BLUR)
    interior = depth >= 0.9 * depth.amax((-2, -1), keepdim=True)
    threshold = detail.where(interior, torch.nan).flatten(-2).nanquantile(1 - fraction, -1)
    return interior & (detail >= threshold[..., None, None])
