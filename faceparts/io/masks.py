"""Loads masks and label images in their common encodings: class ids, palettes, soft edges or alpha."""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from faceparts.errors import UserError
from faceparts.io import images

MAX_CLASS_COUNT = 64
MAX_CLASS_ID = 40  # higher values are grey levels, spaced to be visible
_VOID_ID = 255  # Pascal VOC's and Cityscapes' id for pixels that have no class
PACKED_GREY_STEP = 0x010101
NO_NUMBER = 0  # the number of a class that only its colour identifies
_16_BIT_STEP = 257  # by which an editor multiplies grey levels when it converts them to 16 bits
_WHITE = 0xFFFFFF
# Runs of one pixel for each change of value along a row or a column. Interpolation gives 0.2 to 0.8.
_MAX_THIN_RUN_FRACTION = 0.15
_THIN_RUN_ALLOWANCE = 10  # over the longer side in pixels: in a small image, real classes are thin
_JPEG_NOISE_LEVEL = 12  # of 255: how far JPEG artefacts raise a black background


def load_mask(path: Path) -> Image.Image:
    """Loads a foreground mask. Every class but the background is foreground.

    Returns:
        An upright mode "L" image, 255 on the foreground and 0 elsewhere.

    Raises:
        UserError: The mask has no foreground, or cannot be read.
    """
    image = images.decode(path)[0]
    values, is_void = _get_pixel_values(image)
    unique_values = np.unique(values)
    if image.format != "JPEG" and len(unique_values) <= MAX_CLASS_COUNT:
        foreground = _threshold_classes(values, unique_values, is_void)
    else:
        foreground = _threshold_intensities(
            values if image.mode[0] in "IF" else _get_intensities(image)
        )
    if not foreground.any():
        raise UserError(
            f"The mask {path} is empty, so its photo would have no foreground. Fix the mask, or "
            "remove it."
        )
    return Image.fromarray(foreground.astype(np.uint8) * 255)


def load_parts(path: Path) -> np.ndarray:
    """Loads a label image.

    Returns:
        [H, W] int32: 0 for the background, and for each part an id that is the same in every image.
    """
    image = images.decode(path)[0]
    values = np.atleast_3d(np.asarray(image)).astype(np.int32)[..., 0]
    is_void = (values == _VOID_ID) & (image.mode in ("L", "P"))
    if image.mode in ("P", "RGB", "RGBA"):
        colours = _pack_colours(image)
        if not _has_class_indices(image, colours):
            values = colours
    if (alpha := _get_alpha(image)) is not None:
        values[alpha == 0] = 0
    if is_void.any() and 0 < values[~is_void].max(initial=0) <= MAX_CLASS_ID:
        return _fill_void(values, is_void)
    return values


def load_classes(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Loads a ground-truth label image, in which every value but 0, black or transparent is a class.

    Returns:
        [H, W] uint8 indices, 0 for the background and k for class k - 1, and the [K, 2] classes:
        each one's number (its grey level, its palette index or `NO_NUMBER`) and its 0xRRGGBB colour.

    Raises:
        UserError: The image is unreadable, empty, interpolated or lossy, or has too many classes.
    """
    try:
        image = images.decode(path)[0]
    except images.UnreadableImageError as error:  # which would only skip the photo
        raise UserError(f"The part mask {path} cannot be read: {error.cause}.") from None
    advice = "Save it as a PNG with one value or colour for each class, and no anti-aliasing."
    if image.format in ("JPEG", "MPO"):
        raise UserError(f"The part mask {path} is a JPEG, whose noise changes its values. {advice}")
    numbers, colours = _read_numbers_and_colours(image, path)
    values = colours if numbers is None else numbers
    if (alpha := _get_alpha(image)) is not None:
        values = np.where(alpha > alpha.max() // 2, values, 0)
    class_values, first_pixels = np.unique(values, return_index=True)
    if len(class_values) == 1:
        raise UserError(f"The part mask {path} is empty: every pixel has the same value.")
    if class_values[0] != 0 and (colours[[0, 0, -1, -1], [0, -1, 0, -1]] == _WHITE).all():
        raise UserError(f"The part mask {path} has a white background. Make it 0 or black.")
    class_values, first_pixels = class_values[class_values != 0], first_pixels[class_values != 0]
    if len(class_values) > MAX_CLASS_COUNT:
        raise UserError(
            f"The part mask {path} has {len(class_values):,} classes, but at most "
            f"{MAX_CLASS_COUNT} are supported. {advice}"
        )
    if _compute_thin_run_fraction(values) > _MAX_THIN_RUN_FRACTION + _THIN_RUN_ALLOWANCE / max(
        values.shape
    ):
        raise UserError(
            f"The part mask {path} has blended or noisy borders, as anti-aliasing, interpolation "
            f"or JPEG compression leaves them. {advice}"
        )
    class_numbers = np.full_like(class_values, NO_NUMBER) if numbers is None else class_values
    classes = np.column_stack([class_numbers, colours.ravel()[first_pixels]])
    return np.searchsorted(class_values, values, side="right").astype(np.uint8), classes


def _read_numbers_and_colours(
    image: Image.Image, path: Path
) -> tuple[np.ndarray | None, np.ndarray]:
    """Returns [H, W] class numbers, or None if the image stores only colours, and [H, W] colours."""
    if image.mode == "1" or image.mode[0] in "IF":
        stored = np.asarray(image)
        if stored.max() > 255 and not (stored % _16_BIT_STEP).any():
            stored = stored // _16_BIT_STEP
        if not np.isin(stored, np.arange(256)).all():
            raise UserError(f"The part mask {path} must have integer class numbers from 0 to 255.")
        numbers = stored.astype(np.int32)
        return numbers, numbers * PACKED_GREY_STEP
    colours = _pack_colours(image)
    if _has_class_indices(image, colours):
        numbers = np.asarray(image, np.int32)
        is_palette_unset = colours.min() == colours.max()
        return numbers, numbers * PACKED_GREY_STEP if is_palette_unset else colours
    return None if (colours % PACKED_GREY_STEP).any() else colours // PACKED_GREY_STEP, colours


def _has_class_indices(image: Image.Image, colours: np.ndarray) -> bool:
    """Palette indices are class ids only if 0 is the background. GIF renumbers them in each image."""
    if image.mode != "P" or image.format == "GIF":
        return False
    indices, is_black = np.asarray(image), colours == 0
    return bool(not is_black[indices != 0].any() or is_black[indices == 0].all())


def _compute_thin_run_fraction(values: np.ndarray) -> float:
    """Returns the number of one-pixel runs over the number of value changes, in rows and columns."""
    changes = [np.diff(lines) != 0 for lines in (values, values.T)]
    thin_run_count = sum(int((change[:, 1:] & change[:, :-1]).sum()) for change in changes)
    return thin_run_count / sum(int(change.sum()) for change in changes)


def looks_like_mask(path: Path, has_mask_name: bool) -> bool:
    """Returns whether the image consists of flat regions of a few colours. A damaged file does not.

    Args:
        path: The image file.
        has_mask_name: Whether its path suggests a mask. If so, a soft or blank image also counts.
    """
    try:
        image = images.decode(path)[0]
    except images.UnreadableImageError:
        return False
    values = np.asarray(image if image.mode[0] in "IF" else _get_intensities(image), np.float32)
    is_flat = values.shape[1] > 1 and (np.diff(values) == 0).mean() > 0.8
    if not has_mask_name:
        return bool(
            is_flat and len(images.convert_to_rgb(image).getcolors(MAX_CLASS_COUNT) or ()) > 1
        )
    is_extreme = (values <= 0.05 * values.max()) | (values >= 0.95 * values.max())
    return bool(is_flat or is_extreme.mean() > 0.7)


def _get_alpha(image: Image.Image) -> np.ndarray | None:
    """Returns the [H, W] alpha channel, or None unless it varies."""
    if image.has_transparency_data and image.mode[0] not in "IF":
        alpha = np.asarray(image.convert("RGBA").getchannel("A"))
        if alpha.min() < alpha.max():
            return alpha
    return None


def _get_intensities(image: Image.Image) -> np.ndarray:
    alpha = _get_alpha(image)
    return np.asarray(image.convert("RGB")).max(2) if alpha is None else alpha


def _pack_colours(image: Image.Image) -> np.ndarray:
    """Returns [H, W] colours as 0xRRGGBB."""
    return np.asarray(image.convert("RGB"), np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)


def _fill_void(values: np.ndarray, is_void: np.ndarray) -> np.ndarray:
    """Gives each void pixel the value of the nearest other pixel."""
    nearest = ndimage.distance_transform_edt(is_void, return_distances=False, return_indices=True)
    return values[tuple(nearest)]


def _get_pixel_values(image: Image.Image) -> tuple[np.ndarray, np.ndarray]:
    """Returns [H, W] values, one for each colour with 0 for black, and [H, W] where the id is 255.

    A palette's colours are used and not its indices, which editors and GIF order arbitrarily.
    """
    alpha = _get_alpha(image)
    if alpha is not None:
        return alpha, np.zeros(alpha.shape, bool)
    if image.mode[0] in "IFL" and image.mode != "LA":
        values = np.nan_to_num(np.asarray(image))
        return values, values == _VOID_ID
    values = _pack_colours(image)
    if is_grey := not (values % PACKED_GREY_STEP).any():
        values //= PACKED_GREY_STEP
    if image.mode != "P":
        return values, (values == _VOID_ID) & is_grey
    indices = np.asarray(image)
    if values.min() == values.max() and indices.min() < indices.max():  # an unset palette
        values = indices
    return values, indices == _VOID_ID


def _threshold_classes(
    values: np.ndarray, unique_values: np.ndarray, is_void: np.ndarray
) -> np.ndarray:
    if len(unique_values) == 1:
        return values != 0
    background = _infer_background(values)
    foreground = values != background
    if len(unique_values) == 2 or is_void[~foreground].any():
        return foreground
    # With small class ids or a palette, 255 means void. Among spaced grey levels it is a class.
    class_values = values[foreground & ~is_void]
    if is_void.any() and (class_values.max() <= MAX_CLASS_ID or values[is_void].max() > _VOID_ID):
        return _fill_void(foreground, is_void)
    # Values that occur only along the brightest region's edge are antialiasing: threshold at half.
    is_intermediate = foreground & (values != unique_values[-1])
    interior = ndimage.binary_erosion(foreground, iterations=3)
    if background == 0 and interior.any() and not (is_intermediate & interior).any():
        return values > unique_values[-1] / 2
    return foreground


def _infer_background(values: np.ndarray) -> np.generic | int:
    """Returns 0, unless no pixel is black or another value dominates the image's border."""
    border = np.concatenate([values[0], values[:, 0], values[:, -1]])  # shoulders reach the bottom
    unique_values, counts = np.unique(border, return_counts=True)
    black_fraction = float((values == 0).mean())
    if black_fraction and ((border == 0).mean() > 0.02 or counts.max() < 0.6 * len(border)):
        return 0
    if 0 < black_fraction < 0.03 and len(np.unique(values)) == 2:
        return 0  # a hole in a face that fills the frame
    most_common: np.generic = unique_values[counts.argmax()]
    return most_common


def _threshold_intensities(intensities: np.ndarray) -> np.ndarray:
    """Thresholds a soft or JPEG mask at half of the lowest intensity that fills a region."""
    low, high = float(intensities.min()), float(intensities.max())
    if low == high:
        return intensities != 0
    levels = np.round((intensities - low) * (255 / (high - low))).astype(np.uint8)
    if _infer_background(levels > 127):
        levels = 255 - levels
    counts = ndimage.uniform_filter1d(np.bincount(levels.ravel(), minlength=256) * 5.0, 5)
    candidates = np.arange(2 * _JPEG_NOISE_LEVEL, 256)
    is_peak = (counts[candidates] > 0.03 * (levels > _JPEG_NOISE_LEVEL).sum()) & (
        counts[candidates] > 4 * counts[candidates // 2]
    )
    is_peak &= counts[candidates] > 4 * counts[candidates - _JPEG_NOISE_LEVEL]
    return levels > (candidates[is_peak][0] if is_peak.any() else 255) / 2
