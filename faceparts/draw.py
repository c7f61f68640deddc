"""Draws faces and their parts as images."""

import colorsys
from functools import lru_cache

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torch.nn import functional

_BASE_COLOURS = [(230, 70, 60), (50, 180, 80), (60, 110, 235), (250, 200, 40), (190, 110, 220)]
_BASE_COLOURS += [(40, 220, 230), (120, 70, 20), (255, 170, 200), (20, 30, 100), (0, 100, 100)]


def _get_part_colour(part: int) -> tuple[int, ...]:
    if part < len(_BASE_COLOURS):
        return _BASE_COLOURS[part]
    # Steps of the golden ratio keep the hues of consecutive parts apart.
    return tuple(
        round(255 * value) for value in colorsys.hsv_to_rgb(0.5 + 0.618 * (part - 5), 0.7, 0.9)
    )


PALETTE = [(0, 0, 0), *map(_get_part_colour, range(255))]  # by label; 0 is the background
_PALETTE_BYTES = bytes(value for colour in PALETTE for value in colour)
OPACITY = 0.35
# Among three or more parts, the largest is the remainder (the skin) if it covers this fraction.
_MIN_REMAINDER_FRACTION = 0.4
_REMAINDER_OPACITY_SCALE = 0.15


def _compute_alpha(labels: np.ndarray, opacity: float, line_width: int) -> np.ndarray:
    """Returns the [H, W] uint8 opacity of each pixel's label colour, with opaque contours."""
    areas = Image.fromarray(labels).histogram()[1:]
    (height, width), padded = labels.shape, np.pad(labels, line_width)
    offsets = ((0, 1), (2, 1), (1, 0), (1, 2))
    neighbours = np.stack(
        [padded[y * line_width :, x * line_width :][:height, :width] for y, x in offsets]
    )
    alpha = np.where(labels, np.uint8(round(255 * opacity)), np.uint8(0))
    is_contour = (neighbours != labels).any(0) & (labels > 0)
    if np.count_nonzero(areas) >= 3 and max(areas) >= _MIN_REMAINDER_FRACTION * sum(areas):
        is_remainder = labels == 1 + int(np.argmax(areas))
        alpha[is_remainder] = round(255 * opacity * _REMAINDER_OPACITY_SCALE)
        is_contour &= ~(is_remainder & neighbours.all(0))  # outlined only against the background
    alpha[is_contour] = 255
    return alpha


def overlay(
    images: Tensor, labels: Tensor, opacity: float = OPACITY, outlines: bool = False
) -> Tensor:
    """Blends each part's colour into the images. The remainder part, usually the skin, stays faint.

    Args:
        images: [..., C, H, W], from 0 to 1.
        labels: [..., H, W] part labels, 0 for the background.
        opacity: Of the parts' colours, from 0 to 1.
        outlines: Whether to draw each part's contour.

    Returns:
        [..., 3, H, W], from 0 to 1.
    """
    line_width = _get_line_width(labels.shape[-1]) if outlines else 0
    label_maps = labels.byte().cpu().numpy().reshape(-1, *labels.shape[-2:])
    alpha_maps = [_compute_alpha(label_map, float(opacity), line_width) for label_map in label_maps]
    alphas = torch.from_numpy(np.stack(alpha_maps))
    colours = (torch.tensor(PALETTE, device=images.device) / 255)[labels.long()].movedim(-1, -3)
    blend_weights = alphas.view(labels.shape).unsqueeze(-3).to(images.device) / 255
    return images + blend_weights * (colours - images)


def paint_overlay(
    photo: Image.Image, labels: np.ndarray, corner: tuple[int, int], opacity: float, outlines: bool
) -> None:
    """Draws as `overlay` does, in place, from [H, W] uint8 `labels` with their top left at `corner`."""
    alpha = _compute_alpha(
        labels, float(opacity), _get_line_width(max(labels.shape)) if outlines else 0
    )
    colours = Image.frombytes("P", labels.shape[::-1], labels.tobytes())
    colours.putpalette(_PALETTE_BYTES)
    photo.paste(colours.convert("RGB"), corner, Image.fromarray(alpha))


def _get_line_width(face_side: int) -> int:
    return max(round(face_side / 170), 1)


def _to_uint8(images: Tensor) -> np.ndarray:
    """Converts [..., C, H, W] from 0 to 1 to uint8 [..., H, W, 3], or to [..., H, W] if C is 1."""
    pixels = images.detach().float().cpu().nan_to_num().clamp_(0, 1).mul_(255).round_().numpy()
    pixels = np.moveaxis(pixels.astype(np.uint8), -3, -1)  # torch's cast to uint8 is far slower
    return pixels[..., 0] if pixels.shape[-1] == 1 else pixels


def to_pil_image(image: Tensor) -> Image.Image:
    """Converts a [1 or 3, H, W] tensor from 0 to 1 to an RGB image."""
    return Image.fromarray(_to_uint8(image.expand(3, -1, -1)))


def tile_in_row(images: Tensor) -> np.ndarray:
    """Tiles [N, C, H, W] images in one row, as a uint8 array with no channel axis if C is 1."""
    return _to_uint8(_tile_images(images, len(images)))


def sheet(images: Tensor, columns: int, cell: int | None = None) -> Image.Image:
    """Tiles images in a grid, each with a white border.

    Args:
        images: [N, C, H, W], from 0 to 1.
        columns: The number of images in a row.
        cell: The approximate width of each image in pixels, reached by an integer upscale.

    Returns:
        An RGB image.
    """
    scale_factor = max(round((cell or 1) / images.shape[-1]), 1)
    enlarged_images = functional.interpolate(images.float(), scale_factor=scale_factor)
    return to_pil_image(_tile_images(enlarged_images, columns))


def _tile_images(images: Tensor, columns: int) -> Tensor:
    images = functional.pad(images, (1, 1, 1, 1, 0, 0, 0, -len(images) % columns), value=1)
    rows = images.unflatten(0, (-1, columns)).permute(2, 0, 3, 1, 4)  # [C, rows, H, columns, W]
    return rows.flatten(3, 4).flatten(1, 2)


def tile_with_captions(
    images: Tensor, captions: list[str], columns: int, cell: int = 96
) -> Image.Image:
    """Tiles [N, C, H, W] images at `cell` pixels, each above its caption. Greyscale stays greyscale."""
    caption_layer, corners = _render_captions(tuple(captions), columns, cell)
    source_pixels = torch.from_numpy(_to_uint8(images)).reshape(len(images), *images.shape[2:], -1)
    resized_images = (
        functional.interpolate(source_pixels.movedim(3, 1), cell, mode="bilinear")
        .movedim(1, 3)
        .numpy()
    )
    canvas = np.dstack([caption_layer] * images.shape[1])
    for pixels, (left, top) in zip(resized_images, corners, strict=True):
        canvas[top : top + cell, left : left + cell] = pixels
    return Image.fromarray(canvas.squeeze())


@lru_cache(maxsize=4)
def _render_captions(
    captions: tuple[str, ...], columns: int, cell: int
) -> tuple[np.ndarray, list[tuple[int, int]]]:
    """Returns a canvas with only the captions, and the top-left corner for each image."""
    cell_width, cell_height = cell + 4, cell + 28
    canvas = Image.new(
        "L", (columns * cell_width, -(-len(captions) // columns) * cell_height), "white"
    )
    drawer, font = ImageDraw.Draw(canvas), ImageFont.load_default(16)
    corners = [
        (n % columns * cell_width + 2, n // columns * cell_height + 2) for n in range(len(captions))
    ]
    for (left, top), caption in zip(corners, captions, strict=True):
        drawer.text((left + cell / 2, top + cell + 12), caption, "black", font, anchor="mm")
    return np.asarray(canvas), corners
