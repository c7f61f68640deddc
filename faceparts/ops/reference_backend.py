"""Eq. 3 to 5 and 9 in plain torch, which defines the result that the other backends must match.

It warps every template over the whole image. `ops.mixture` and `ops.part_maps` document the
arguments; the functions here take the inverse of each pose.
"""

import torch
from torch import Tensor
from torch.nn import functional

from faceparts.ops.activation import Activation
from faceparts.ops.sampling import grid_sample
from faceparts.types import Number


def mixture(
    image: Tensor,
    inverse_pose: Tensor,
    presence: Tensor,
    colour: Tensor,
    templates: Tensor,
    visibility: Tensor,
    sigma: Number,
    activation: Activation,
) -> tuple[Tensor, Tensor]:
    """Returns Eq. 5's sum over subparts, and the sum of its mixing weights, both [B, H, W]."""
    size = image.shape[2], image.shape[3]
    # Eq. 3: warp each visibility map and template into the image. Both become [B, K, H, W].
    layers = torch.stack([visibility, templates], 1)
    warped_visibility, warped_templates = _warp(inverse_pose, layers, size)
    # Eq. 5's mixing weight: presence times visibility.
    weight = presence[..., None, None] * functional.relu(warped_visibility - activation.cutoff)
    # Eq. 4: the VAF.
    if activation.gate:
        warped_templates = torch.where(warped_visibility < activation.gate, -1, warped_templates)
    # Eq. 5's Gaussian, unnormalized, whose mean is the colour times the activated template.
    mean = colour[..., None, None] * warped_templates[:, :, None]
    squared_error = (image[:, None] - mean).square().sum(2)
    # The clamp matches the fused backends, and keeps denormal numbers from slowing a CPU.
    gaussian = (squared_error / (-2 * sigma**2)).clamp(min=-40).exp()
    return (weight * gaussian).sum(1), weight.sum(1)


def part_maps(
    inverse_pose: Tensor,
    mixing_weights: Tensor,
    visibility: Tensor,
    size: tuple[int, int],
    activation: Activation,
) -> Tensor:
    """Returns Eq. 9's [B, M, H, W] part visibility maps."""
    warped_visibility = _warp(inverse_pose, visibility[:, None], size)[0]  # Eq. 3
    activated_visibility = functional.relu(warped_visibility - activation.cutoff)
    return torch.einsum("bkm,bkhw->bmhw", mixing_weights, activated_visibility)


def _warp(inverse_pose: Tensor, layers: Tensor, size: tuple[int, int]) -> Tensor:
    """Eq. 3's AffineTrans: samples [K, L, T, T] layers through [B, K, 2, 3] inverse poses.

    Returns:
        [L, B, K, H, W], with zeros outside each template.
    """
    (batch_size, subpart_count), (height, width) = inverse_pose.shape[:2], size
    device = inverse_pose.device
    ys, xs = ((2 * torch.arange(n, device=device).to(inverse_pose) + 1) / n - 1 for n in size)
    # The matrix's three columns, each [K, B, 1, 1, 2].
    x_axis, y_axis, origin = inverse_pose.transpose(0, 1)[:, :, None, None].unbind(-1)
    grid = x_axis * xs[:, None] + (y_axis * ys[:, None, None] + origin)  # [K, B, H, W, 2]
    # Stacking the batch along the rows avoids copying each template B times.
    warped = grid_sample(layers, grid.flatten(1, 2))
    return warped.view(subpart_count, -1, batch_size, height, width).permute(1, 2, 0, 3, 4)
