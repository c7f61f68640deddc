"""Randomizes the texture of training patches, so that no network relies on that of a drawing."""

import torch
from torch import Tensor
from torch.nn import functional

_PROBABILITY = 0.45


def randomize_texture(patches: Tensor) -> Tensor:
    """Gives some of [N, 3, S, S] patches a random 3 x 3 filter, uneven lighting and coarse noise."""
    is_selected = torch.rand(len(patches)) < _PROBABILITY
    if not (count := int(is_selected.sum())):
        return patches
    selected, size = patches[is_selected], patches.shape[-1]
    kernels = 0.18 * torch.randn(count, 1, 3, 3)
    kernels -= kernels.mean((2, 3), keepdim=True)  # so that flat regions keep their colour
    # With the patches as channels, one grouped convolution applies a kernel to each.
    padded = functional.pad(selected.transpose(0, 1), (1, 1, 1, 1), mode="replicate")
    detail = functional.conv2d(padded, kernels, groups=count).transpose(0, 1)
    lighting = (0.3 * _sample_smooth_noise(count, 4, size)).exp()
    noise = 0.05 * torch.rand(count, 1, 1, 1) * _sample_smooth_noise(count, 12, size)
    return patches.index_put((is_selected,), ((selected + detail) * lighting + noise).clamp(0, 1))


def _sample_smooth_noise(count: int, grid_size: int, size: int) -> Tensor:
    """Returns [count, 1, size, size] Gaussian noise, interpolated from a coarse grid."""
    return functional.interpolate(
        torch.randn(count, 1, grid_size, grid_size), size, mode="bilinear"
    )
