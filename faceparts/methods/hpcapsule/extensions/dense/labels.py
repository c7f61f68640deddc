"""Labelled faces, and the warped batches and losses by which a U-Net learns their labels."""

from typing import NamedTuple, TypedDict

import torch
from torch import Tensor
from torch.nn import functional

from faceparts import ops
from faceparts.methods.hpcapsule.extensions.dense.student import (
    BACKGROUND,
    CLASS_COUNT,
    EYE,
    SKIN,
    Student,
    compute_expected_positions,
)
from faceparts.nn import affine, augment
from faceparts.nn.filters import compute_pixel_centres
from faceparts.nn.precision import autocast_if_training

_HEATMAP_SIGMA = 0.06  # in the crop's frame, which is 2 wide
_HEATMAP_WEIGHT = 0.01  # of the heatmaps' cross-entropy, which speeds up the first steps


class LabelledFaces(NamedTuple):
    """N faces with model-made labels, on the CPU."""

    images: Tensor  # [N, 3, S, S] uint8
    classes: Tensor  # [N, 5, MAP_SIZE, MAP_SIZE] the probabilities of the student's classes
    is_right: Tensor  # [N, MAP_SIZE, MAP_SIZE] the probability of the eye on the image's right
    is_valid: Tensor  # [N, MAP_SIZE, MAP_SIZE] false outside the original image
    # [N, 2P, 2] from -1 to 1. The keypoints are not symmetric, so the last P are those that the
    # mirror image has, mirrored back.
    points: Tensor


class LabelledBatch(TypedDict):
    """B faces of side S, with labels at the student's resolution H = S / 2."""

    image: Tensor  # [B, 3, S, S] from 0 to 1
    classes: Tensor  # [B, 5, H, H]
    is_right: Tensor  # [B, H, H] from 0 to 1
    is_valid: Tensor  # [B, H, H] from 0 to 1
    points: Tensor  # [B, 2P, 2]


def warp_maps(maps: Tensor, warps: Tensor, size: int, padding: str = "border") -> Tensor:
    """Resamples [B, C, h, w] maps of any type to [B, C, size, size] floats on the warps' device."""
    grid = affine.build_sampling_grid(warps, size)
    return functional.grid_sample(maps.to(grid), grid, "bilinear", padding, False)


def swap_mirrored_points(points: Tensor) -> Tensor:
    """Swaps the two halves of [B, 2P, 2] points, as mirroring their image does."""
    return points.roll(points.shape[1] // 2, 1)


def build_batch(
    faces: LabelledFaces, rows: Tensor, warps: Tensor, occlusion_probability: float = 0
) -> LabelledBatch:
    """Resamples the faces `rows` and their labels through [B, 2, 3] `warps`, on the warps' device.

    Half of the faces are padded by their border, and the others by another image, which is also
    what occludes a face. Padded and occluded pixels are not valid.
    """
    size = faces.images.shape[-1]
    images = warp_maps(faces.images[rows], warps, size) / 255
    is_padded = affine.build_sampling_grid(warps, size).abs().amax(-1) > 1
    is_padded[::2] = False
    is_replaced = is_padded[:, None].float()
    is_valid = warp_maps(faces.is_valid[rows, None], warps, size // 2, "zeros")
    if occlusion_probability:
        is_occluded = augment.sample_occlusion_masks(images, occlusion_probability)
        is_replaced = is_replaced.maximum(is_occluded)
        is_valid = is_valid * (1 - functional.avg_pool2d(is_occluded, 2))
    is_mirrored = warps[:, :, :2].det()[:, None, None] < 0
    is_right = warp_maps(faces.is_right[rows, None], warps, size // 2)[:, 0]
    points = affine.transform_points(ops.invert_affine(warps), faces.points[rows].to(warps))
    return LabelledBatch(
        image=images.lerp(images.roll(1, 0).flip(2), is_replaced),
        classes=warp_maps(faces.classes[rows], warps, size // 2),
        is_right=torch.where(is_mirrored, 1 - is_right, is_right),
        is_valid=is_valid[:, 0],
        points=torch.where(is_mirrored, swap_mirrored_points(points), points),
    )


def compute_label_losses(
    network: Student, features: Tensor, batch: LabelledBatch
) -> dict[str, Tensor]:
    """Returns the losses of the classes (`part`), the eyes' sides and the keypoints.

    Args:
        network: The U-Net whose heads are scored.
        features: Its output for `batch`.
        batch: The labels.
    """
    with autocast_if_training(network, batch["image"]):
        logits = network.part_head(features).float().contiguous()
        heatmaps = network.point_head(features).float() if network.point_head else None
    classes, is_valid = batch["classes"], batch["is_valid"]
    log_classes = logits[:, :CLASS_COUNT].log_softmax(1)
    # Where the face is not shown, the only label is that no eye, nose or mouth is there.
    log_featureless = torch.logaddexp(log_classes[:, BACKGROUND], log_classes[:, SKIN])
    log_likelihood = log_featureless.lerp((classes * log_classes).sum(1), is_valid)
    eyes = classes[:, EYE] * is_valid
    side_loss = functional.binary_cross_entropy_with_logits(
        logits[:, CLASS_COUNT], batch["is_right"], eyes, reduction="sum"
    )
    losses = {"part": -log_likelihood.mean(), "side": side_loss / eyes.sum().clamp(min=1)}
    if heatmaps is not None:
        losses["point"] = _compute_point_loss(heatmaps, batch["points"][:, : heatmaps.shape[1]])
    return losses


def _compute_point_loss(heatmaps: Tensor, points: Tensor) -> Tensor:
    """Compares [B, P, h, h] logits with those of the [B, P, 2] `points` that are inside the image."""
    distances = (compute_expected_positions(heatmaps) - points).norm(dim=-1)
    pixels = compute_pixel_centres(heatmaps.shape[-1], points.device)
    exponents = -torch.cdist(points, pixels[None]).square() / (2 * _HEATMAP_SIGMA**2)
    # The floor prevents denormal numbers, which are slow on a CPU.
    targets = exponents.clamp(min=-30).softmax(-1)
    cross_entropy = -(targets * heatmaps.flatten(2).log_softmax(-1)).sum(-1)
    return ((distances + _HEATMAP_WEIGHT * cross_entropy) * (points.abs().amax(-1) < 1)).mean()
