"""Features with nothing to train: raw pixels, LBP on a grid, and LBP around landmarks."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import torch
from skimage.feature import local_binary_pattern
from torch import Tensor, nn

from faceparts.errors import Range, UnavailableError, require_declared_types
from faceparts.evaluation.recognition import extract_pixel_features
from faceparts.nn import affine
from faceparts.nn.filters import (
    compute_local_mean,
    compute_pixel_centres,
    normalise_local_contrast,
    standardise_jointly,
)

_PATTERN_COUNT = 59  # the uniform patterns of 8 neighbours, and one bin for all others


@dataclass(frozen=True)
class HandcraftedSettings:
    """The validated arguments of `Handcrafted`."""

    image_size: Annotated[int, Range(8, 4096)]
    colour: bool
    features: Literal["raw", "pixels", "local_contrast", "lbp", "landmark_lbp"]
    yaw_regression: Literal["linear", "svr"] | None

    def __post_init__(self) -> None:
        require_declared_types("model", self)


class Descriptor(nn.Module):
    """An `Embedder` with no parameters.

    Args:
        settings: Every field of `HandcraftedSettings`.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = HandcraftedSettings(**settings)
        self.main_layer: str = self.settings.features

    def extract_features(
        self, images: Tensor, landmarks: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Returns [B, D] descriptors. Only `landmark_lbp` needs the [B, N, 2] landmarks, in pixels."""
        if self.main_layer == "raw":
            return {"raw": extract_pixel_features(images)}
        if self.main_layer == "pixels":
            return {"pixels": extract_pixel_features(standardise_jointly(images))}
        images, size = images.mean(1, keepdim=True), images.shape[-1]
        if self.main_layer == "local_contrast":
            return {"local_contrast": normalise_local_contrast(images).flatten(1)}
        if self.main_layer == "lbp":  # Ahonen et al.: a grid of cells
            centres = affine.to_pixels(compute_pixel_centres(5), size).expand(len(images), -1, -1)
            patterns = _compute_patterns(images, 3 * size / 32)
            return {"lbp": _compute_histograms(patterns, centres, size // 4)}
        if landmarks is None or not landmarks.isfinite().all():
            raise UnavailableError(
                "Landmark LBP needs landmarks on every image, and these data lack some."
            )
        histograms = []  # Chen et al.: 2 x 2 cells around each landmark, at two scales
        for radius, cell_size in ((size / 16, size // 8), (3 * size / 32, size // 4)):
            centres = (landmarks.cpu()[:, :, None] + compute_pixel_centres(2) * cell_size).flatten(
                1, 2
            )
            patterns = _compute_patterns(images, radius)
            histograms.append(_compute_histograms(patterns, centres, cell_size))
        return {"landmark_lbp": torch.cat(histograms, 1)}


def _compute_patterns(images: Tensor, radius: float) -> Tensor:
    """Returns the [B, H, W] index of each pixel's local binary pattern."""
    # In a dim image of this size, sensor noise would decide most comparisons of neighbours.
    smoothed = compute_local_mean(images, 0.025)
    quantized = (2**12 * smoothed[:, 0]).round().int().cpu().numpy()
    patterns = [local_binary_pattern(image, 8, radius, "nri_uniform") for image in quantized]
    return torch.from_numpy(np.stack(patterns)).long()


def _compute_histograms(patterns: Tensor, centres: Tensor, cell_size: int) -> Tensor:
    """Returns the square roots of the patterns' frequencies in cells around [B, N, 2] centres."""
    offsets = compute_pixel_centres(cell_size) * cell_size / 2
    x, y = (centres[:, :, None] + offsets).round().long().clamp(0, patterns.shape[1] - 1).unbind(-1)
    cells = patterns[torch.arange(len(patterns))[:, None, None], y, x]
    counts = torch.zeros(*centres.shape[:2], _PATTERN_COUNT)
    counts.scatter_add_(2, cells, torch.ones(cells.shape))
    return (counts / cell_size**2).sqrt().flatten(1)
