"""The frontalizer's training images, mirrored so that the left half of every face is visible."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from faceparts.data.crops import FaceCropDataset
from faceparts.methods.mvp.extensions.half_face import mirror_left_facing
from faceparts.nn import augment
from faceparts.nn.filters import gaussian_blur
from tools.train_warp_decoder import MIRROR_INDICES

MAX_FRONTAL_YAW = 12  # degrees; up to it, both halves of a face are visible


class LabelledFaces(NamedTuple):
    """Rendered faces."""

    images: Tensor  # [N, 3, S, S] uint8
    yaw: Tensor  # [N] degrees
    points: Tensor  # [N, POINT_COUNT, 2]


class StudioPairs(NamedTuple):
    """London's turned views, each with the frontal view of the same person and expression.

    Images are [N, 4, S, S] from 0 to 1. The fourth channel is the background's mask.
    """

    sources: Tensor
    yaw: Tensor  # [N] the sources' absolute yaw, in degrees
    targets: Tensor  # mirrored with their sources


def convert_to_half_face_points(landmarks: Tensor) -> Tensor:
    """Maps iBUG's [N, 68, 2] landmarks to [N, POINT_COUNT, 2] points.

    Each point is an affine combination of landmarks, and so a fixed point of the head in any view.
    """
    bridge, head_centre = landmarks[:, [27]], landmarks[:, [0, 16]].mean(1, keepdim=True)
    upward, backward = bridge - landmarks[:, [8]], head_centre - bridge
    # Slightly inside the head, since a profile's midline borders on the background.
    midline = landmarks[:, [27, 30, 33, 51, 57, 8]] + 0.05 * backward
    hairline = bridge + 0.55 * upward + 0.3 * backward
    temple = landmarks[:, [17]] + 0.35 * upward + 0.3 * backward
    jaw_brow_and_corners = landmarks[:, [0, 2, 4, 6, 17, 19, 21, 31, 36, 39, 48]]
    eyelids_and_lips = landmarks[:, [[37, 38], [40, 41], [49, 50], [58, 59]]].mean(2)
    return torch.cat([midline, hairline, temple, jaw_brow_and_corners, eyelids_and_lips], 1)


def load_rendered_faces(crops: FaceCropDataset) -> LabelledFaces:
    """Returns the training split. A nearly frontal face is there twice, once for each half."""
    batch = crops.get_scoring_batch(crops.get_row_indices("train"))
    images, yaw = batch["image"], batch["yaw"]
    landmarks = (2 * batch["landmarks_68"] + 1) / images.shape[-1] - 1
    mirrored = landmarks[:, MIRROR_INDICES] * torch.tensor([-1, 1])
    points = convert_to_half_face_points(torch.cat([landmarks, mirrored]))
    images, yaw = torch.cat([images, images.flip(-1)]), torch.cat([yaw, -yaw])
    is_visible = yaw > -MAX_FRONTAL_YAW
    return LabelledFaces(images[is_visible], yaw[is_visible], points[is_visible])


def load_studio_pairs(crops: FaceCropDataset, split: str = "train") -> StudioPairs:
    """Pairs the views in one split of London, whose directories start with the expression."""
    rows = crops.get_row_indices(split)
    keys = {row: (crops.person[row], crops.records[row].file.partition("_")[0]) for row in rows}
    frontal_rows = {keys[row]: row for row in rows if crops.yaw[row] == 0}
    source_rows = np.array([row for row in rows if crops.yaw[row] and keys[row] in frontal_rows])
    target_rows = np.array([frontal_rows[keys[row]] for row in source_rows])
    yaw = torch.from_numpy(crops.yaw[source_rows])
    sources, targets = (
        _append_background_mask(mirror_left_facing(crops.image_store.load_images(r) / 255, yaw))
        for r in (source_rows, target_rows)
    )
    return StudioPairs(sources, yaw.abs(), targets)


def _append_background_mask(images: Tensor) -> Tensor:
    """London's background is light grey. A morphological opening excludes teeth and highlights."""
    is_background = (images.amin(1) > 0.62) & (images[:, 0] - images[:, 2] < 0.035)
    eroded = -functional.max_pool2d(-is_background[:, None].float(), 5, stride=1, padding=2)
    opened = functional.max_pool2d(eroded, 5, stride=1, padding=2)
    return torch.cat([images, gaussian_blur(opened, 0.007)], 1)


def replace_background(images: Tensor) -> Tensor:
    """Gives two thirds of the [B, 4, H, W] studio images a random background, and drops the mask."""
    count = len(images)
    colours = torch.rand(count, 1, 1, 1) + 0.15 * torch.randn(count, 3, 1, 1)
    colours = colours + 0.3 * torch.rand(count, 1, 1, 1) * torch.randn(count, 1, 6, 6)
    mask = images[:, 3:] * (torch.rand(count, 1, 1, 1) < 2 / 3)
    background = functional.interpolate(colours.clamp(0, 1), images.shape[2:], mode="bilinear")
    return images[:, :3].lerp(background, mask)


def augment_images(images: Tensor, strength: float) -> tuple[Tensor, Tensor]:
    """Warps, blurs and recolours [B, 3, S, S] images, by a `strength` of up to about 1.

    Returns:
        The images, and the [B, 2, 3] transforms from their frame to the originals'.
    """
    warps = augment.sample_warps(images, 20 * strength, 0.22 * strength, 0.1 * strength, False)
    images = augment.warp(images, warps)
    images = images.lerp(gaussian_blur(images, 0.015), torch.rand(len(images), 1, 1, 1) ** 3)
    images = augment.apply_random_greyscale(images, 0.1 * strength)
    return augment.jitter_colour(images, 0.6 * strength), warps


def transform_points(points: Tensor, warps: Tensor) -> Tensor:
    """Maps [B, K, 2] points through [B, 2, 3] transforms."""
    return points @ warps[:, :, :2].mT + warps[:, None, :, 2]
