"""Draws augmented crops, with their labels, from a few examples."""

import torch
from torch import Tensor
from torch.nn import functional

from faceparts.adaptation.examples import CONTEXT_SCALE, Examples
from faceparts.nn import affine, augment

_ROTATION, _ZOOM, _SHIFT = 15.0, 0.15, 0.06  # as `augment.sample_warps` takes them
_SHEAR = 0.08
_ELASTIC_STD, _ELASTIC_GRID_SIZE = 0.03, 6  # the first in the crop's frame, which is 2 wide
_COLOUR_STRENGTH, _GREYSCALE_PROBABILITY = 0.4, 0.1


def sample_class_batch(
    examples: Examples, batch_size: int, size: int, crop_scale: float, mirror: bool
) -> tuple[Tensor, Tensor]:
    """Returns [B, 3, size, size] crops from 0 to 1, and their [B, size, size] class indices."""
    indices, warps = _sample_warps(examples, batch_size, mirror)
    warps[:, :, :2] *= crop_scale
    knot_count = round(_ELASTIC_GRID_SIZE * crop_scale)
    offsets = _ELASTIC_STD * torch.randn(batch_size, 2, knot_count, knot_count)
    offsets = functional.interpolate(offsets, size, mode="bicubic", align_corners=True)
    grid = affine.build_sampling_grid(warps, size) + offsets.movedim(1, 3)
    labels = _resample(examples.labels[indices, None], grid, "nearest")[:, 0].long()
    return _augment_colours(_resample(examples.images[indices], grid) / 255), labels


def sample_landmark_batch(examples: Examples, batch_size: int, size: int) -> tuple[Tensor, Tensor]:
    """Returns [B, 3, size, size] crops from 0 to 1, and their [B, L, 2] landmarks from -1 to 1.

    They are never mirrored, since the landmarks' order would change.
    """
    indices, warps = _sample_warps(examples, batch_size, mirror=False)
    images = _resample(examples.images[indices], affine.build_sampling_grid(warps, size)) / 255
    landmarks = (examples.labels[indices] - warps[:, None, :, 2]) @ warps[:, :, :2].inverse().mT
    return _augment_colours(images), landmarks


def extract_crops(images: Tensor, size: int) -> Tensor:
    """Returns the examples' standard crops with no augmentation, as [N, 3, size, size] from 0 to 1."""
    return _resample(images, _build_identity_grid(len(images), size)) / 255


def extract_class_crops(
    examples: Examples, index: int, size: int, crop_scale: float
) -> tuple[Tensor, Tensor]:
    """Returns one example as `sample_class_batch` does, with no augmentation."""
    grid = crop_scale * _build_identity_grid(1, size)
    labels = _resample(examples.labels[index, None, None], grid, "nearest")[:, 0].long()
    return _resample(examples.images[index, None], grid) / 255, labels


def _build_identity_grid(batch_size: int, size: int) -> Tensor:
    return affine.build_sampling_grid(torch.eye(2, 3).expand(batch_size, 2, 3), size)


def _sample_warps(examples: Examples, batch_size: int, mirror: bool) -> tuple[Tensor, Tensor]:
    indices = examples.sample_indices(batch_size)
    warps = augment.sample_warps(indices, _ROTATION, _ZOOM, _SHIFT, mirror)
    warps[:, :, :2] += torch.empty(batch_size, 2, 2).uniform_(-_SHEAR, _SHEAR)
    return indices, warps


def _resample(maps: Tensor, grid: Tensor, mode: str = "bilinear") -> Tensor:
    """Samples examples at a `grid` in the standard crop's frame."""
    return functional.grid_sample(maps.float(), grid / CONTEXT_SCALE, mode, "border", False)


def _augment_colours(images: Tensor) -> Tensor:
    images = augment.jitter_colour(images, _COLOUR_STRENGTH)
    return augment.apply_random_greyscale(images, _GREYSCALE_PROBABILITY)
