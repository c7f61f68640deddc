"""Operations on the teacher's maps. Every radius and length in this package is in their pixels."""

import torch
from torch import Tensor
from torch.nn import functional

from faceparts.nn.filters import compute_pixel_centres

MAP_SIZE = 64
_HULL_DIRECTION_COUNT = 24


def flatten_pixels(maps: Tensor) -> Tensor:
    """Converts [B, C, H, W] maps to [B * H * W, C] rows."""
    return maps.permute(0, 2, 3, 1).flatten(0, 2)


def apply_max_filter(maps: Tensor, row_radius: int, column_radius: int) -> Tensor:
    """Returns the maximum of [B, H, W] maps over a rectangle about each pixel."""
    maps = functional.max_pool2d(maps.float(), (2 * row_radius + 1, 1), 1, (row_radius, 0))
    return functional.max_pool2d(maps, (1, 2 * column_radius + 1), 1, (0, column_radius))


def dilate_masks(masks: Tensor, radius: int) -> Tensor:
    return apply_max_filter(masks, radius, radius) > 0


def fill_convex_hulls(masks: Tensor) -> Tensor:
    """Returns the hull of each of [B, MAP_SIZE, MAP_SIZE] masks, as an intersection of half-planes."""
    angles = torch.arange(_HULL_DIRECTION_COUNT) * 2 * torch.pi / _HULL_DIRECTION_COUNT
    offsets = compute_pixel_centres(MAP_SIZE) @ torch.stack([angles.cos(), angles.sin()])
    hulls = [
        (offsets <= offsets[mask].amax(0) + 1e-4).all(1) if mask.any() else mask
        for mask in masks.flatten(1)
    ]
    return torch.stack(hulls).view_as(masks)


def sample_indices(weights: Tensor, count: int) -> Tensor:
    """Samples flat indices by weight, with replacement. `multinomial` takes only 2^24 weights."""
    cumulative = weights.flatten().double().cumsum(0)
    return torch.searchsorted(cumulative, cumulative[-1] * torch.rand(count, dtype=torch.float64))
