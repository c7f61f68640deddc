"""Extracts a window from an image. Training and prediction share these functions."""

import math

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from faceparts.geometry import Window

_REDUCING_GAP = 3  # Pillow first box-filters a window that is over twice this many crops wide


def resize_image(image: Image.Image, size: tuple[int, int], mode: str = "bicubic") -> Image.Image:
    """Resizes an RGB or greyscale image to `size` (width, height).

    It matches Pillow's `resize` to within one grey level, and is several times faster.
    """
    pixels = torch.from_numpy(np.atleast_3d(np.array(image)))[None].permute(0, 3, 1, 2)
    pixels = functional.interpolate(pixels, size[::-1], mode=mode, antialias=True)
    return Image.fromarray(
        pixels.numpy()[0].transpose(1, 2, 0).squeeze(2 if image.mode == "L" else ())
    )


def crop_image(
    image: Image.Image, window: Window, size: int, repeat_edge: bool = True
) -> Image.Image:
    """Extracts `window` from `image` as an anti-aliased square of `size` pixels.

    Outside the image, the crop replicates the edge pixels if `repeat_edge`, and is otherwise black.
    """
    radius = window.side / 2 * (abs(math.cos(window.rotation)) + abs(math.sin(window.rotation)))
    bounds = (window.x - radius, window.y - radius, window.x + radius, window.y + radius)
    is_inside = min(bounds) >= 0 and bounds[2] <= image.width and bounds[3] <= image.height
    if is_inside and not window.rotation:
        if bounds == (0, 0, *image.size) and size != window.side < 2 * _REDUCING_GAP * size:
            return resize_image(image, (size, size))
        return image.resize((size, size), Image.Resampling.BICUBIC, bounds, _REDUCING_GAP)

    # An affine transform does not anti-alias, so sample at twice the size and then average.
    left, top = (
        min(max(math.floor(low) - 1, 0), limit - 1)
        for low, limit in zip(bounds[:2], image.size, strict=True)
    )
    right = max(min(math.ceil(bounds[2]) + 1, image.width), left + 1)
    bottom = max(min(math.ceil(bounds[3]) + 1, image.height), top + 1)
    scale = min(1.0, 2 * size / window.side)
    width, height = (max(round(extent * scale), 1) for extent in (right - left, bottom - top))
    patch = image.resize((width, height), Image.Resampling.BILINEAR, (left, top, right, bottom), 3)
    to_patch = np.diag([width / (right - left), height / (bottom - top), 1.0])
    to_patch[:2, 2] = -to_patch[0, 0] * left, -to_patch[1, 1] * top
    if repeat_edge and not is_inside:
        border = size + 2
        pixels = np.asarray(patch)
        padding = [(border, border)] * 2 + [(0, 0)] * (pixels.ndim - 2)
        patch = Image.fromarray(np.pad(pixels, padding, mode="edge"))
        to_patch[:2, 2] += border
    coefficients = (to_patch @ window.get_matrix(2 * size))[:2].ravel().tolist()
    supersampled = patch.transform(
        (2 * size, 2 * size), Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR
    )
    return supersampled.reduce(2)


def crop_tensor(image: Tensor, window: Window, size: int) -> Tensor:
    """Differentiably extracts `window`, positioned to within one pixel.

    Maps a [1, C, H, W] image to [1, C, size, size], and replicates the edge outside the image.
    """
    side = max(round(window.side), 1)
    pixels = np.indices((side, side))[::-1].reshape(2, -1).T
    points = np.floor(window.to_photo(pixels, side) + 0.5).astype(np.int64)
    columns, rows = points.clip(0, np.array(image.shape[:1:-1]) - 1).T.reshape(2, side, side)
    square = image[:, :, torch.from_numpy(rows), torch.from_numpy(columns)]
    return functional.interpolate(square, size, mode="bilinear", antialias=True)


def crop_labels(labels: Image.Image, window: Window, size: int) -> Image.Image:
    """Extracts `window` from a label image, with nearest-neighbour sampling."""
    coefficients = window.get_matrix(size)[:2].ravel().tolist()
    return labels.transform((size, size), Image.Transform.AFFINE, coefficients)


def to_channels_first(image: Image.Image, channels: int) -> np.ndarray:
    """Converts `image` to a [channels, H, W] uint8 array: greyscale for 1, RGB for 3."""
    mode = "L" if channels == 1 else "RGB"
    pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    return np.atleast_3d(pixels).transpose(2, 0, 1)
