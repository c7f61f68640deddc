"""The image pyramid that the detector searches, and the patches that it refines."""

import math

import numpy as np
from PIL import Image

from faceparts.detection.network import MIN_PROPOSAL_HEIGHT, PATCH_CONTEXT, PATCH_SIZE
from faceparts.geometry import Window

_MAX_SEARCH_PIXELS = 1920 * 1080  # a larger photo is first downscaled by an integer factor
_MIN_LEVEL_SIDE = 14  # pixels
_PATCH_OVERSAMPLING = 1.1  # source pixels per patch pixel that a patch's source should have


def _compute_downscale_factor(photo: Image.Image) -> int:
    return math.ceil(math.sqrt(photo.width * photo.height / _MAX_SEARCH_PIXELS))


def downscale_for_search(photo: Image.Image) -> Image.Image:
    """Returns the photo at the highest resolution that the detector searches."""
    return photo.reduce(factor) if (factor := _compute_downscale_factor(photo)) > 1 else photo


class Pyramid:
    """An octave pyramid of one photo.

    Args:
        photo: An upright RGB image.
        reduced: The result of `downscale_for_search(photo)`, if the caller already has it.
        min_face_size: The height in pixels of the smallest face that the levels must resolve.
            With infinity there are no levels, and patches are sampled from the photo.

    Attributes:
        size: The photo's width and height.
        levels: The images to search, by their downscale factor.
        min_factor: The downscale factor of `downscale_for_search`.
    """

    def __init__(
        self, photo: Image.Image, reduced: Image.Image | None = None, min_face_size: float = 0
    ) -> None:
        self.size, self.min_factor = photo.size, _compute_downscale_factor(photo)
        self.levels: dict[int, Image.Image] = {}
        if min_face_size < math.inf:
            step = max(int(min_face_size / MIN_PROPOSAL_HEIGHT / self.min_factor), 1)
            factor = step * self.min_factor
            level, step = (reduced, step) if reduced else (photo, factor)
            while min(level.size) > step * (_MIN_LEVEL_SIDE - 1):
                self.levels[factor] = level = level.reduce(step) if step > 1 else level
                step, factor = 2, 2 * factor
        self._patch_sources = {1: photo} | self.levels

    def extract_patches(self, boxes: np.ndarray) -> np.ndarray:
        """Returns the [N, 48, 48, 3] uint8 patches of [N, 5] boxes, padded with black."""
        patches = [
            self._extract_patch(Window(x, y, PATCH_CONTEXT * height, roll))
            for x, y, _, height, roll in boxes.tolist()
        ]
        return np.stack([np.asarray(patch) for patch in patches])

    def _extract_patch(self, window: Window) -> Image.Image:
        ideal_factor = max(window.side / PATCH_SIZE / _PATCH_OVERSAMPLING, 1)
        factor = max(key for key in self._patch_sources if key <= math.sqrt(2) * ideal_factor)
        source, window = self._patch_sources[factor], window.rescale(1 / factor)
        to_source = window.get_matrix(PATCH_SIZE)[:2]
        if (step := round(ideal_factor / factor)) > 1:  # the pyramid lacks the level
            bounds = window.get_pixel_bounds(source.size)
            to_source[:, 2] -= bounds[:2]
            source, to_source = source.reduce(step, bounds), to_source / step
        return source.transform(
            (PATCH_SIZE, PATCH_SIZE),
            Image.Transform.AFFINE,
            to_source.ravel().tolist(),
            Image.Resampling.BILINEAR,
        )
