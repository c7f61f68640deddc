"""Parameter-free operations on batches of square [B, C, S, S] images."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def cache_constant(build: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Caches a function's tensors with no eviction, since a CUDA graph may read them.

    While torch exports or compiles, tensors are symbolic, and the cache is bypassed.
    """
    cached_build = cache(torch.inference_mode(False)(build))  # training may use the tensor later

    def get_constant(*arguments: Any) -> Tensor:
        is_tracing = torch.compiler.is_compiling() or torch.jit.is_tracing()
        return build(*arguments) if is_tracing else cached_build(*arguments)

    return get_constant


def standardise(images: Tensor) -> Tensor:
    """Gives each channel zero mean, and each image unit variance."""
    centred = images - images.mean((2, 3), keepdim=True)
    return centred * (centred.square().mean((1, 2, 3), keepdim=True) + 1e-4).rsqrt()


def standardise_jointly(images: Tensor) -> Tensor:
    """As `standardise`, with one mean for all the channels, which preserves hue."""
    return standardise(images.flatten(1, 2)[:, None]).view(images.shape)


def compute_local_mean(images: Tensor, sigma: float) -> Tensor:
    """Applies `gaussian_blur`, normalized so that it does not darken the edges."""
    coverage = _get_blur_coverage(images.shape[-1], sigma, images.device, images.dtype)
    return gaussian_blur(images, sigma) / coverage


@cache_constant
def _get_blur_coverage(size: int, sigma: float, device: torch.device, dtype: torch.dtype) -> Tensor:
    """Returns the [size, size] fraction of each pixel's kernel that lies inside the image."""
    fractions = _get_blur_matrix(size, size, sigma, device, dtype).sum(1)
    return fractions[:, None] * fractions


def normalise_local_contrast(images: Tensor) -> Tensor:
    """Standardizes each pixel by its neighbourhood, which removes most of the illumination."""
    standardised = standardise(images)
    centred = standardised - compute_local_mean(standardised, 0.06)
    return centred * (compute_local_mean(centred.square(), 0.1) + 0.01).rsqrt()


def gaussian_blur(maps: Tensor, sigma: float, size: int | None = None) -> Tensor:
    """Blurs [..., S, S] maps, with zero padding.

    Args:
        maps: The input.
        sigma: The standard deviation, as a fraction of S.
        size: The output's side, S by default. Resampling costs no extra matrix product.
    """
    input_size = maps.shape[-1]
    matrix = _get_blur_matrix(input_size, size or input_size, sigma, maps.device, maps.dtype)
    return matrix @ maps @ matrix.T


@cache_constant
def _get_blur_matrix(
    input_size: int, output_size: int, sigma: float, device: torch.device, dtype: torch.dtype
) -> Tensor:
    inputs, outputs = ((torch.arange(n) + 0.5) / n for n in (input_size, output_size))
    distance = (outputs[:, None] - inputs) / sigma
    matrix = torch.exp(-0.5 * distance**2) * (distance.abs() < 6)
    return (matrix / matrix.sum(1).max()).to(device, dtype)


def resize_by_averaging(images: Tensor, size: int) -> Tensor:
    """Resizes to the side `size` by average pooling."""
    return images if images.shape[-1] == size else functional.adaptive_avg_pool2d(images, size)


def resize_bilinear(maps: Tensor, size: int) -> Tensor:
    """Resizes bilinearly by two matrix products, four times as fast as `interpolate` on a CPU."""
    matrix = _get_bilinear_matrix(maps.shape[-1], size, maps.device, maps.dtype)
    return matrix @ maps @ matrix.T


@cache_constant
def _get_bilinear_matrix(
    input_size: int, output_size: int, device: torch.device, dtype: torch.dtype
) -> Tensor:
    matrix = functional.interpolate(torch.eye(input_size)[None], output_size, mode="linear")[0].T
    return matrix.to(device, dtype)


def compute_pixel_centres(size: int, device: torch.device | None = None) -> Tensor:
    """Returns the [size * size, 2] x and y of a square image's pixels, from -1 to 1, row by row."""
    centres = (2 * torch.arange(size, device=device) + 1) / size - 1
    return torch.stack(torch.meshgrid(centres, centres, indexing="xy"), -1).view(-1, 2)
