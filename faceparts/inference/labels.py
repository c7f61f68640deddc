"""Resamples one face's part labels from crop resolution to image resolution."""

import numpy as np
import torch
from PIL import Image

from faceparts.geometry import Window
from faceparts.inference.framer import StretchedWindow
from faceparts.ops.sampling import grid_sample
from faceparts.types import Parts

# A larger face is labelled at this side, then scaled by nearest neighbour.
_MAX_UPSAMPLED_SIDE = 512


def upsample_labels(parts: Parts, index: int, side: int) -> np.ndarray:
    """Labels one face at a higher resolution. Upsampling the soft maps keeps the borders smooth.

    Args:
        parts: A batch on the CPU.
        index: The face's index in the batch.
        side: The requested side in pixels. The result is no smaller than the crop, and is not
            upsampled beyond 512.

    Returns:
        A square uint8 array.
    """
    side = min(side, _MAX_UPSAMPLED_SIDE)
    crop_labels = parts.labels.numpy()[index].astype(np.uint8)
    if side <= len(crop_labels):
        return crop_labels
    return _label_upsampled_maps(parts.select_row(index), crop_labels, side)


def _label_upsampled_maps(face: Parts, crop_labels: np.ndarray, side: int) -> np.ndarray:
    """Computes `Parts.from_maps` of one face's maps after bilinear upsampling to `side`.

    Between four pixels of one label the result is that label, so only the borders are interpolated.
    """
    centres = (np.arange(side, dtype=np.float32) + 0.5) / side
    cells = (centres * len(crop_labels) - 0.5).astype(int)  # rounds the first ones up to 0
    is_border = np.zeros(crop_labels.shape, bool)
    is_border[:, :-1] = crop_labels[:, :-1] != crop_labels[:, 1:]
    is_border[:-1] |= is_border[1:] | (crop_labels[:-1] != crop_labels[1:])
    labels = crop_labels.take(cells, 1).take(cells, 0)
    rows, columns = np.divmod(np.flatnonzero(is_border.take(cells, 1).take(cells, 0)), side)
    grid = torch.from_numpy(2 * np.stack([centres[columns], centres[rows]], -1) - 1)
    border_maps = grid_sample(face.maps.float(), grid[None, None], "border")
    border_parts = Parts.from_maps(border_maps, class_values=face.class_values)
    labels[rows, columns] = border_parts.labels.numpy().ravel()
    return labels


def project_labels(
    labels: np.ndarray, window: Window, image_size: tuple[int, int], scale: float = 1.0
) -> tuple[np.ndarray, tuple[int, int]]:
    """Resamples a window's square labels onto the pixel grid of an image.

    Args:
        labels: Square uint8 labels that cover `window`.
        window: A window in photo pixels.
        image_size: The image's width and height.
        scale: The image's size divided by the photo's.

    Returns:
        The [h, w] patch of the image that the window covers, and its top-left corner.
    """
    if isinstance(window, StretchedWindow):
        stretched = Image.fromarray(labels).resize(image_size, Image.Resampling.NEAREST)
        return np.array(stretched), (0, 0)
    window = window.rescale(scale)
    x0, y0, x1, y1 = window.get_pixel_bounds(image_size)
    if window == Window.from_image_size(*labels.shape):  # the grids already coincide
        return np.ascontiguousarray(labels[:y1, :x1]), (0, 0)
    to_image = window.get_matrix(len(labels))
    to_image[:2, 2] -= x0, y0
    to_labels = np.linalg.inv(to_image)[:2].ravel().tolist()
    patch = Image.fromarray(labels).transform((x1 - x0, y1 - y0), Image.Transform.AFFINE, to_labels)
    return np.array(patch), (x0, y0)
