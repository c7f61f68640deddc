"""Batches of [..., 2, 3] affine transforms between coordinate frames that run from -1 to 1."""

import torch
from torch import Tensor
from torch.nn import functional

from faceparts.nn.filters import cache_constant, compute_pixel_centres

# However wrong a first alignment is, the aligned crop must still contain the face.
_SCALE_RANGE, _MAX_TRANSLATION = (0.55, 1.45), 0.45


def transform_points(transforms: Tensor, points: Tensor) -> Tensor:
    """Maps [B, N, 2] points through [B, 2, 3] transforms."""
    return points @ transforms[:, :, :2].mT + transforms[:, None, :, 2]


def compose(outer: Tensor, inner: Tensor) -> Tensor:
    """Returns the transforms that apply `inner` and then `outer`."""
    return outer[..., :2] @ inner + functional.pad(outer[..., 2:], (2, 0))


def fit_similarity(source: Tensor, target: Tensor) -> Tensor:
    """Returns the least-squares [B, 2, 3] similarities from [N, 2] points to [B, N, 2] points."""
    source_centre, target_centre = source.mean(0), target.mean(1, keepdim=True)
    (u, v), (x, y) = (source - source_centre).unbind(-1), (target - target_centre).unbind(-1)
    squared_norm = (u * u + v * v).sum() + 1e-9
    cos, sin = (u * x + v * y).sum(1) / squared_norm, (u * y - v * x).sum(1) / squared_norm
    linear = torch.stack([cos, -sin, sin, cos], 1).view(-1, 2, 2)
    return torch.cat([linear, target_centre.mT - linear @ source_centre[:, None]], 2)


def clamp_similarity(similarities: Tensor) -> Tensor:
    """Clamps the scale and translation of [B, 2, 3] similarities, and keeps their rotation."""
    scale = (similarities[:, :, :1].square().sum(1, keepdim=True) + 1e-12).sqrt()
    linear = similarities[:, :, :2] * scale.clamp(*_SCALE_RANGE) / scale
    return torch.cat([linear, similarities[:, :, 2:].clamp(-_MAX_TRANSLATION, _MAX_TRANSLATION)], 2)


def build_sampling_grid(transforms: Tensor, size: int) -> Tensor:
    """Returns the [B, size, size, 2] `grid_sample` grid of transforms from output to input."""
    # affine_grid's own layout, with x and y interleaved, takes three times as long to fill.
    pixels = _get_homogeneous_pixels(size, transforms.device, transforms.dtype)
    return (transforms.flatten(0, 1) @ pixels).view(-1, 2, size, size).permute(0, 2, 3, 1)


@cache_constant
def _get_homogeneous_pixels(size: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """Returns x, y and 1 for each pixel, as [3, size * size]."""
    return (
        functional.pad(compute_pixel_centres(size, device), (0, 1), value=1)
        .T.contiguous()
        .to(dtype)
    )


def extract_patches(images: Tensor, poses: Tensor, size: int) -> Tensor:
    """Samples [B, C, K, size, size] patches of [B, C, H, W] images at [B, K, 2, 3] poses."""
    positions = poses @ _get_homogeneous_pixels(size, poses.device, poses.dtype)
    samples = functional.grid_sample(images, positions.mT, align_corners=False)
    return samples.unflatten(3, (size, size))


def to_pixels(points: Tensor, size: int) -> Tensor:
    """Converts coordinates from -1 to 1 to pixels, where the first pixel's centre is (0, 0)."""
    return (points + 1) * size / 2 - 0.5


def from_pixels(points: Tensor, size: int) -> Tensor:
    """Inverts `to_pixels`."""
    return (2 * points + 1) / size - 1
