"""`part_iou`: the IoU of the parts with the eye, nose and mouth regions."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial import ConvexHull
from torch import Tensor

# Indices into iBUG's 68 landmarks: each eye with its brow, the nose, and the outer lips.
_REGION_INDICES = [np.r_[17:22, 36:42], np.r_[22:27, 42:48], np.r_[27:36], np.r_[48:60]]


def rasterize_regions(landmarks: Tensor, size: int) -> Tensor:
    """Marks the pixels whose centres lie in each region's convex hull.

    Args:
        landmarks: [B, 68, 2] in pixels. A face with any NaN gets empty masks.
        size: The side of the masks, in pixels.

    Returns:
        Boolean masks of shape [B, 4, size, size].
    """
    masks = torch.zeros(len(landmarks), len(_REGION_INDICES), size, size, dtype=torch.bool)
    for face_masks, points in zip(masks, landmarks.double().numpy(), strict=True):
        if np.isfinite(points).all():
            face_masks[:] = torch.stack([rasterize_hull(points[i], size) for i in _REGION_INDICES])
    return masks


def rasterize_hull(points: np.ndarray, size: int) -> Tensor:
    """Returns the [size, size] mask of the pixel centres in the convex hull of [N, 2] `points`."""
    hull = ConvexHull(points, qhull_options="QJ")  # QJ accepts collinear points
    x_weights, y_weights, offsets = hull.equations.T[:, :, None, None]
    coordinates = np.arange(size)
    distances = (x_weights * coordinates + offsets) + y_weights * coordinates[:, None]
    return torch.from_numpy((distances <= 1e-6).all(0))


def compute_pairwise_iou(part_masks: Tensor, region_masks: Tensor) -> Tensor:
    """Returns the [B, M, R] IoU in percent of [B, M, H, W] parts with [B, R, H, W] regions."""
    parts, regions = part_masks.flatten(2).float(), region_masks.flatten(2).float()
    intersection = parts @ regions.mT
    union = parts.sum(2)[:, :, None] + regions.sum(2)[:, None] - intersection
    return 100 * intersection / union.clamp(min=1)


def compute_matched_iou(pairwise_iou: Tensor) -> float:
    """Averages [B, M, R] IoU over the regions, under one one-to-one assignment for all faces."""
    mean_iou = pairwise_iou.mean(0).numpy()
    return float(mean_iou[linear_sum_assignment(mean_iou, maximize=True)].sum() / mean_iou.shape[1])
