"""Bilinear sampling whose gradient can be deterministic on a GPU."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

Padding = Literal["zeros", "border"]


def grid_sample(images: Tensor, grid: Tensor, padding_mode: Padding = "zeros") -> Tensor:
    """Samples images bilinearly, as torch's `grid_sample` does with `align_corners=False`.

    Under `deterministic: true` torch's has no backward pass on CUDA, so this one gathers there.

    Args:
        images: [B, C, H, W].
        grid: [B, h, w, 2] (x, y) coordinates, from -1 to 1 across the image.
        padding_mode: What lies outside the image.

    Returns:
        [B, C, h, w].
    """
    if images.is_cpu or not torch.are_deterministic_algorithms_enabled():
        return functional.grid_sample(images, grid, padding_mode=padding_mode, align_corners=False)
    return sample_by_gather(images, grid, padding_mode)


def sample_by_gather(images: Tensor, grid: Tensor, padding_mode: Padding) -> Tensor:
    """Computes `grid_sample` with `gather`, whose backward pass can be deterministic."""
    height, width = images.shape[2:]

    def find_neighbours(coordinates: Tensor, size: int) -> list[tuple[Tensor, Tensor]]:
        """Returns the index and weight of the pixel on each side, along one axis."""
        coordinates = (coordinates.flatten(1)[:, None] + 1) * size / 2 - 0.5
        if padding_mode == "border":
            coordinates = coordinates.clamp(0, size - 1)
        lower = coordinates.detach().floor()
        return [
            (pixel.long().clamp(0, size - 1), weight * ((pixel >= 0) & (pixel < size)))
            for pixel, weight in (
                (lower, 1 - (coordinates - lower)),
                (lower + 1, coordinates - lower),
            )
        ]

    pixels, columns = images.flatten(2), find_neighbours(grid[..., 0], width)
    corners = [
        pixels.gather(2, (y * width + x).expand(-1, pixels.shape[1], -1)) * (y_weight * x_weight)
        for y, y_weight in find_neighbours(grid[..., 1], height)
        for x, x_weight in columns
    ]
    return sum(corners[1:], corners[0]).unflatten(2, grid.shape[1:3])
