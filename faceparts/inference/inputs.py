"""Converts the Python API's inputs (paths, PIL images, arrays, tensors) to batches and photos."""

from collections.abc import Iterable, Iterator
from itertools import combinations
from os import PathLike
from pathlib import Path
from typing import TypeGuard

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from faceparts.errors import UserError
from faceparts.io import images

ImageInput = str | PathLike[str] | Image.Image | np.ndarray | Tensor
ImageInputs = ImageInput | Iterable[ImageInput]

_CHANNEL_COUNTS = (1, 3, 4)
# Bicubic resampling overshoots [0, 1] by up to 0.45, but only beside edges. The limit on the mean
# tells that from a normalized image, such as one in [-0.5, 0.5].
_MAX_OVERSHOOT, _MAX_MEAN_OVERSHOOT = 0.5, 0.02
# Thresholds on the correlation of two planes' fine detail. Two channels of one photo exceed the
# first in 99% of photos, and photos of two people stay below the second.
_MIN_CHANNEL_CORRELATION, _MAX_BATCH_CORRELATION = 0.8, 0.6


def is_pixel_array(value: object) -> TypeGuard[np.ndarray | Tensor]:
    """Returns False for an array of paths or of PIL images, which is treated as a list."""
    return isinstance(value, Tensor) or (
        isinstance(value, np.ndarray) and value.dtype.kind not in "OSUT"
    )


def convert_to_batch(pixels: np.ndarray | Tensor, is_grey_model: bool = False) -> Tensor:
    """Validates one image or a batch, with the channels first or last.

    Args:
        pixels: uint8, uint16, or floats in [0, 1].
        is_grey_model: Whether the network takes one channel.

    Returns:
        A [B, C, H, W] tensor: uint8 if `pixels` is, and otherwise float32 in [0, 1].
    """
    batch = pixels if isinstance(pixels, Tensor) else torch.from_numpy(np.array(pixels))
    shape = list(batch.shape)
    if batch.ndim == 2:
        batch = batch[None]
    if batch.ndim == 3:
        is_one_image = batch.shape[2] in _CHANNEL_COUNTS or (
            len(batch) in (3, 4) and _are_colour_channels(batch.detach(), is_grey_model)
        )
        batch = batch[None] if is_one_image else batch[:, None]
    if batch.ndim == 4 and batch.shape[1] not in _CHANNEL_COUNTS:
        batch = batch.permute(0, 3, 1, 2)
    if batch.ndim != 4 or batch.shape[1] not in _CHANNEL_COUNTS or not batch.numel():
        raise UserError(
            f"An array of shape {shape} is not an image or a batch with 1, 3 or 4 channels."
        )
    if batch.dtype == torch.uint8:
        return batch
    if batch.dtype == torch.uint16:
        return batch.float().div_(torch.iinfo(torch.uint16).max)
    if not batch.is_floating_point():
        raise UserError(
            f"The pixel range of dtype {batch.dtype} is ambiguous. Pass uint8, or floats from 0 to 1."
        )
    return _clamp_overshoot(batch.float())


def _clamp_overshoot(batch: Tensor) -> Tensor:
    low, high = batch.detach().aminmax()
    if 0 <= low <= high <= 1:
        return batch
    clamped = batch.clamp(0, 1)
    overshoot = (batch - clamped).detach().abs().flatten(1)
    if not (overshoot.max() <= _MAX_OVERSHOOT and overshoot.mean(1).max() <= _MAX_MEAN_OVERSHOOT):
        raise UserError(
            f"Float pixels must range from 0 to 1, but these range from {low:g} to {high:g}."
        )
    return clamped


def _are_colour_channels(planes: Tensor, is_grey_model: bool) -> bool:
    """Returns whether [3 or 4, H, W] planes are one colour image rather than a batch of grey ones.

    The channels of one image have their edges in common. An unclear case raises UserError.
    """
    if min(planes.shape[1:]) < 8:
        return True
    planes = planes.cpu().float()
    thumbnails = functional.adaptive_avg_pool2d(
        planes, (min(planes.shape[1], 64), min(planes.shape[2], 64))
    )
    detail = torch.cat([thumbnails.diff(2, axis).flatten(1) for axis in (1, 2)], 1)
    textured = [index for index in range(3) if detail[index].std() > 1e-4 * thumbnails.abs().max()]
    pairs = [pair for pair in combinations(textured, 2) if not torch.equal(*planes[list(pair)])]
    if not pairs:
        correlation = 1.0
    elif planes[:3].diff(dim=2).var() > planes[:3].var():  # white noise has no edges to compare
        correlation = _MAX_BATCH_CORRELATION if is_grey_model else 1.0
    else:
        correlation = max(float(torch.corrcoef(detail[list(pair)])[0, 1].abs()) for pair in pairs)
    if correlation < _MAX_BATCH_CORRELATION:
        return False
    if correlation >= _MIN_CHANNEL_CORRELATION and (len(planes) == 3 or _may_be_alpha(planes[3])):
        return True
    raise UserError(
        f"An array of shape {list(planes.shape)} may be one colour image or {len(planes)} grey "
        "ones. Pass pixels[None] for one image, or pixels[:, None] for several."
    )


def _may_be_alpha(plane: Tensor) -> bool:
    return bool(((plane == plane.max()) | (plane == 0)).float().mean() > 0.5)


def iterate_photos(inputs: ImageInputs, is_grey_model: bool = False) -> Iterator[Image.Image]:
    """Yields upright RGB images lazily, so that large photos need not all be in memory."""
    if isinstance(inputs, str | PathLike):
        yield images.load_image(Path(inputs))
    elif isinstance(inputs, Image.Image):
        yield images.convert_to_rgb(images.apply_exif_orientation(inputs))
    elif is_pixel_array(inputs):
        for image in convert_to_batch(inputs, is_grey_model).detach().cpu():
            pixels = image if image.dtype == torch.uint8 else (255 * image).round().byte()
            yield images.convert_to_rgb(Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).numpy()))
    elif isinstance(inputs, Iterable) and not isinstance(inputs, bytes):
        for item in inputs.flat if isinstance(inputs, np.ndarray) else inputs:
            yield from iterate_photos(item, is_grey_model)
    else:
        raise UserError(
            f"A value of type {type(inputs).__name__} is not a path, a PIL image, an array or a tensor."
        )
