"""Trains the half-face locator. Only the rendered faces have landmarks.

Photographs teach it in two ways. Points must follow a known warp of the photo, and a turned view
must look like its frontal view once both are warped to the template.
"""

import torch
from scipy.interpolate import RBFInterpolator
from torch import Tensor

from faceparts.methods.mvp.extensions.half_face import (
    GRID_SIZE,
    LOCATOR_SIZE,
    MIDLINE_POINT_COUNT,
    POINT_COUNT,
    HalfFaceLocator,
    HalfFaceWarp,
)
from faceparts.nn import augment
from faceparts.nn.filters import (
    compute_pixel_centres,
    normalise_local_contrast,
    resize_by_averaging,
)
from tools.frontalizer import data
from tools.frontalizer.optimization import minimize_loss

_RENDERED_BATCH_SIZE, _PHOTO_BATCH_SIZE, _STUDIO_BATCH_SIZE = 16, 10, 6
_SUPERVISED_FRACTION = 0.35  # of the steps, before the points are good enough to learn from
_SPLINE_SMOOTHING = 0.003
_CONSISTENCY_WEIGHT, _PHOTOMETRIC_WEIGHT = 0.7, 0.05


def centre_on_midline(points: Tensor) -> Tensor:
    """Shifts [B, K, 2] frontal points so that the midline is at x = 0, and moves its points there."""
    centred = points.clone()
    centred[..., 0] -= points[:, :MIDLINE_POINT_COUNT, :1].mean(1)
    centred[:, :MIDLINE_POINT_COUNT, 0] = 0
    return centred


def fit_warp(frontal_points: Tensor) -> HalfFaceWarp:
    """Returns the warp whose template is the mean of [N, K, 2] points."""
    warp = HalfFaceWarp()
    warp.template.copy_(centre_on_midline(frontal_points).mean(0))
    spline = RBFInterpolator(warp.template, torch.eye(POINT_COUNT), smoothing=_SPLINE_SMOOTHING)
    weights = torch.from_numpy(spline(compute_pixel_centres(GRID_SIZE)))
    warp.spline_weights.copy_(weights.T.unflatten(1, (GRID_SIZE, -1))[..., : GRID_SIZE // 2])
    return warp


def compute_face_mask(warp: HalfFaceWarp, size: int) -> Tensor:
    """Returns a soft [size, size / 2] ellipse over the template, from its forehead to its chin."""
    x, y = compute_pixel_centres(size).view(size, size, 2)[:, : size // 2].unbind(-1)
    half_width, chin = -warp.template[:, 0].min(), warp.template[:, 1].max()
    radius = torch.hypot(x / half_width, (y + 0.1) / (chin + 0.1))
    return (6 * (1.02 - radius)).clamp(0, 1)


def train_locator(
    rendered: data.LabelledFaces, studio: data.StudioPairs, photos: Tensor, step_count: int
) -> HalfFaceLocator:
    """Returns a locator in eval mode. `photos` are [N, 3, S, S] uint8, with their left half visible."""
    locator = HalfFaceLocator()
    warp = fit_warp(rendered.points[rendered.yaw < 2 * data.MAX_FRONTAL_YAW])
    face_mask = compute_face_mask(warp, GRID_SIZE)
    sources, targets = (
        resize_by_averaging(x, LOCATOR_SIZE) for x in (studio.sources, studio.targets)
    )
    source_contrast, target_contrast = (
        normalise_local_contrast(x[:, :3].mean(1, keepdim=True)) for x in (sources, targets)
    )
    photos = torch.cat([resize_by_averaging(x / 255, LOCATOR_SIZE) for x in photos.split(256)])

    def locate_augmented(images: Tensor) -> Tensor:
        """Returns the points of an augmented copy, in the frame of `images`."""
        augmented, warps = data.augment_images(images, strength=1)
        return data.transform_points(locator(augment.apply_random_occlusion(augmented, 0.2)), warps)

    def compute_loss(progress: float) -> Tensor:
        rows = torch.randint(len(rendered.images), (_RENDERED_BATCH_SIZE,))
        images = resize_by_averaging(rendered.images[rows] / 255, LOCATOR_SIZE)
        if progress < _SUPERVISED_FRACTION:
            return _compute_distance(locate_augmented(images), rendered.points[rows])
        pairs = torch.randint(len(sources), (_STUDIO_BATCH_SIZE,))
        wild = photos[torch.randint(len(photos), (_PHOTO_BATCH_SIZE,))]
        with torch.no_grad():
            clean = torch.cat([wild, sources[pairs, :3], targets[pairs, :3]])
            expected, frontal_points = locator(clean).split([len(wild) + len(pairs), len(pairs)])
        points = locate_augmented(
            torch.cat([images, wild, data.replace_background(sources[pairs])])
        )
        warped = warp(source_contrast[pairs], points[-len(pairs) :], GRID_SIZE)
        difference = warped - warp(target_contrast[pairs], frontal_points, GRID_SIZE)
        loss: Tensor = (
            _compute_distance(points[: len(rows)], rendered.points[rows])
            + _CONSISTENCY_WEIGHT * _compute_distance(points[len(rows) :], expected)
            + _PHOTOMETRIC_WEIGHT * (face_mask * difference.abs()).mean() / face_mask.mean()
        )
        return loss

    minimize_loss(locator, compute_loss, step_count)
    return locator


def _compute_distance(first: Tensor, second: Tensor) -> Tensor:
    return torch.linalg.vector_norm(first - second, dim=2).mean()
