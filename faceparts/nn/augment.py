"""Augments whole batches of [B, C, H, W] images from 0 to 1, on their own device."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from faceparts.nn import affine


def _sample_uniform(like: Tensor, *shape: int) -> Tensor:
    """Samples from -1 to 1, on the device of `like`."""
    return 2 * torch.rand(*shape, device=like.device) - 1


def sample_warps(like: Tensor, rotation: float, zoom: float, shift: float, mirror: bool) -> Tensor:
    """Samples [B, 2, 3] transforms from the augmented image's frame to the original's.

    Args:
        like: Gives the batch size and the device.
        rotation: The largest rotation, in degrees.
        zoom: The largest absolute logarithm of the scale.
        shift: The largest translation, as a fraction of the image's side.
        mirror: Whether to flip horizontally, with probability 0.5.
    """
    angle, log_scale, x, y, flip_sample = _sample_uniform(like, 5, len(like))
    angle, scale = angle * math.radians(rotation), (zoom * log_scale).exp()
    cos, sin = scale * angle.cos(), scale * angle.sin()
    flip = torch.where(flip_sample < 0, -1, 1) if mirror else 1
    entries = [flip * cos, -sin, 2 * shift * x, flip * sin, cos, 2 * shift * y]
    return torch.stack(entries, 1).view(-1, 2, 3)


def warp(images: Tensor, warps: Tensor) -> Tensor:
    """Resamples square images through [B, 2, 3] transforms, replicating the border."""
    grid = affine.build_sampling_grid(warps, images.shape[-1])
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def jitter_colour(images: Tensor, strength: float) -> Tensor:
    """Applies a random gamma, white balance, exposure and linear illumination gradient."""
    batch_size, channel_count, height, width = images.shape
    log_gamma, exposure, slope_x, slope_y = strength * _sample_uniform(
        images, 4, batch_size, 1, 1, 1
    )
    balance = 0.3 * strength * _sample_uniform(images, batch_size, channel_count, 1, 1)
    xs, ys = (torch.linspace(-0.5, 0.5, n, device=images.device) for n in (width, height))
    log_images = images.clamp(min=1e-3).log_().mul_(log_gamma.exp())
    log_images.add_(0.5 * exposure + balance + slope_x * xs).add_(slope_y * ys[:, None])
    return log_images.exp_().clamp_(max=1)


def _sample_image_mask(images: Tensor, probability: float) -> Tensor:
    """Returns [B, 1, 1, 1] ones and zeros. On a CPU, `lerp` by them is faster than `where`."""
    return (torch.rand(len(images), 1, 1, 1, device=images.device) < probability).to(images)


def apply_random_greyscale(images: Tensor, probability: float) -> Tensor:
    """Converts each image to greyscale with that probability."""
    return images.lerp(images.mean(1, keepdim=True), _sample_image_mask(images, probability))


def apply_random_occlusion(images: Tensor, probability: float) -> Tensor:
    """With that probability, pastes a rectangle of another image, upside down, over each image."""
    return images.lerp(images.roll(1, 0).flip(2), sample_occlusion_masks(images, probability))


def sample_occlusion_masks(images: Tensor, probability: float) -> Tensor:
    """Returns [B, 1, S, S] masks, each of which has a rectangle of ones with that probability."""
    centre, extent = _sample_uniform(images, 2, len(images), 2, 1)
    positions = torch.linspace(-1, 1, images.shape[-1], device=images.device)
    columns, rows = ((positions - 0.8 * centre).abs() < 0.3 + 0.15 * extent).to(images).unbind(1)
    return rows[:, None, :, None] * (
        columns[:, None, None] * _sample_image_mask(images, probability)
    )
