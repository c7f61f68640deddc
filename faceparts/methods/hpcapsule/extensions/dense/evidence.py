"""Hand-written colour priors: lips differ from the skin, and eyes and brows are dark horizontal lines.

Colours are [N, MAP_SIZE, MAP_SIZE, 3] in CIELAB, and masks are [N, MAP_SIZE, MAP_SIZE].
"""

import torch
from skimage.color import rgb2lab
from torch import Tensor
from torch.nn import functional

from faceparts.methods.hpcapsule.extensions.dense.maps import (
    MAP_SIZE,
    apply_max_filter,
    dilate_masks,
    fill_convex_hulls,
)
from faceparts.nn import affine
from faceparts.nn.filters import compute_pixel_centres
from faceparts.types import compute_centroids

_BRIDGE_RADIUS = 0.045  # of the distance between the eyes


def convert_to_lab(images: Tensor) -> Tensor:
    """Returns the colours of [N, 3, S, S] uint8 images."""
    images = functional.interpolate(images / 255, MAP_SIZE, mode="bilinear", antialias=True)
    return torch.from_numpy(rgb2lab(images.permute(0, 2, 3, 1).numpy())).float()


def compute_mouth_evidence(colours: Tensor, mouth: Tensor, face: Tensor) -> Tensor:
    """Returns the posterior of each image's mouth colour against that of the surrounding skin."""
    ring = dilate_masks(mouth, 4) & ~mouth & face
    log_ratio = _compute_log_likelihood(colours, mouth) - _compute_log_likelihood(colours, ring)
    return log_ratio.sigmoid() * dilate_masks(mouth, 2)


def _compute_log_likelihood(colours: Tensor, masks: Tensor) -> Tensor:
    """Returns each pixel's log density under one Gaussian per image, fitted inside `masks`."""
    weights = functional.normalize(masks.flatten(1)[..., None] + 1e-6, p=1, dim=1)
    colours = colours.flatten(1, 2)
    colours = colours - (colours * weights).sum(1, keepdim=True)
    covariance = (colours * weights).mT @ colours + torch.eye(3)
    distances = ((colours @ covariance.inverse()) * colours).sum(-1)
    return -0.5 * (distances + covariance.logdet()[:, None]).view_as(masks)


def find_dark_lines(colours: Tensor, region: Tensor) -> Tensor:
    """Thresholds a vertical black top-hat at its mean in `region`, and at half its local maximum."""
    closed = -apply_max_filter(-apply_max_filter(colours[..., 0], 3, 0), 3, 0)
    contrast = (closed - colours[..., 0]) / (closed + 10)
    area = region.sum((1, 2), keepdim=True).clamp(min=1)
    mean = (contrast * region).sum((1, 2), keepdim=True) / area
    return (contrast > mean) & (contrast >= 0.5 * apply_max_filter(contrast, 2, 0))


def compute_eye_evidence(
    colours: Tensor, eyes: Tensor, face: Tensor, is_right: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns each side's hull of dark lines, and [N] true for the half that best match `eyes`."""
    lines = find_dark_lines(colours, dilate_masks(eyes, 5) & face) & dilate_masks(eyes, 3) & face
    lines = apply_max_filter(1 - apply_max_filter(~lines, 0, 2), 0, 2) > 0  # an opening by 1 x 5
    hulls = fill_convex_hulls(lines & is_right) | fill_convex_hulls(lines & ~is_right)
    iou = (hulls & eyes).sum((1, 2)) / (hulls | eyes).sum((1, 2)).clamp(min=1)
    return hulls, iou >= iou.median()


def extend_nose_to_bridge(maps: Tensor) -> Tensor:
    """Returns the hull of the nose and a disc between the eyes, from [N, 5, H, W] part maps."""
    left_eye, right_eye = compute_centroids(maps[:, :2]).unbind(1)
    pixels = affine.to_pixels(compute_pixel_centres(MAP_SIZE), MAP_SIZE)
    distances = (pixels - (left_eye + right_eye)[:, None] / 2).norm(dim=-1)
    bridge = distances < _BRIDGE_RADIUS * (left_eye - right_eye).norm(dim=-1, keepdim=True)
    return fill_convex_hulls((maps[:, 2] > 0.5) | bridge.view(-1, MAP_SIZE, MAP_SIZE))
