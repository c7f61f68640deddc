"""Trains the half-face generator, and the regression of a person's frontal shape.

London has true pairs of a turned and a frontal view, but of too few people to learn faces from. So
most pairs get the face of a frontal photo. The target takes its pixels, and the source takes them
with the distortions of a turned view.
"""

from typing import NamedTuple

import torch
from sklearn.linear_model import Ridge
from torch import Tensor, nn
from torch.nn import functional

from faceparts.methods.mvp.extensions.frontalizer import (
    GENERATOR_SIZE,
    Frontalizer,
    compute_skin_colour,
    normalise_points,
)
from faceparts.methods.mvp.extensions.half_face import MIDLINE_POINT_COUNT
from faceparts.nn import augment
from tools.frontalizer import data
from tools.frontalizer.locator import centre_on_midline, compute_face_mask
from tools.frontalizer.optimization import minimize_loss

_BATCH_SIZE = 16
_SWAPPED_FRACTION = 0.6  # of the pairs, which get the face of a frontal photo
_AUGMENTED_COPY_COUNT = 4  # of each source, with their own errors of the locator
_RIDGE_PENALTY = 0.05  # per pair
_MAX_ASYMMETRY = 0.08  # of a frontal photo's midline, as the distance between its two estimates
_DETAIL_WEIGHT = 1.2


class HalfFacePairs(NamedTuple):
    """London's pairs in the template's shape. A fourth channel is the background's mask."""

    sources: Tensor  # [N, 4, S, S / 2]
    yaw: Tensor  # [N] degrees
    targets: Tensor  # [N, 4, S, S / 2]
    source_points: Tensor  # [N, K, 2]
    target_points: Tensor  # [N, K, 2]


@torch.no_grad()
def warp_studio_pairs(frontalizer: Frontalizer, studio: data.StudioPairs) -> HalfFacePairs:
    """Warps each source several times, by the points of differently augmented copies."""
    locator, warp = frontalizer.locator, frontalizer.warp
    target_points = locator(studio.targets[:, :3])
    targets = warp(studio.targets, target_points, GENERATOR_SIZE)
    copies = []
    for _ in range(_AUGMENTED_COPY_COUNT):
        images, warps = data.augment_images(data.replace_background(studio.sources), strength=0.6)
        points = locator(images)
        sources = warp(studio.sources, data.transform_points(points, warps), GENERATOR_SIZE)
        copies.append((sources, studio.yaw, targets, points, target_points))
    return HalfFacePairs(*map(torch.cat, zip(*copies, strict=True)))


@torch.no_grad()
def warp_frontal_photos(frontalizer: Frontalizer, photos: Tensor) -> Tensor:
    """Returns the sharper half of the uint8 photos' half faces, if they agree on the midline."""
    half_faces = []
    for batch in photos.split(128):
        images = torch.cat([batch, batch.flip(-1)]) / 255
        points = frontalizer.locator(images)
        left, right = points[:, :MIDLINE_POINT_COUNT].chunk(2)
        asymmetry = (left - right * torch.tensor([-1, 1])).norm(dim=2).mean(1)
        is_kept = (asymmetry <= asymmetry.min().clamp(min=_MAX_ASYMMETRY)).repeat(2)
        half_faces.append(frontalizer.warp(images[is_kept], points[is_kept], GENERATOR_SIZE))
    faces = torch.cat(half_faces).clamp(0, 1)
    sharpness = faces.diff(2, 2).abs().mean((1, 2, 3)) / faces.diff(1, 2).abs().mean((1, 2, 3))
    return faces[sharpness >= sharpness.median()]


@torch.no_grad()
def fit_frontal_offsets(layer: nn.Linear, pairs: HalfFacePairs, template: Tensor) -> None:
    """Sets `layer` to the ridge regression from a source's points to its frontal view's."""
    offsets = (centre_on_midline(pairs.target_points) - template).flatten(1)
    ridge = Ridge(_RIDGE_PENALTY * len(offsets)).fit(normalise_points(pairs.source_points), offsets)
    layer.weight.copy_(torch.from_numpy(ridge.coef_))
    layer.bias.copy_(torch.from_numpy(ridge.intercept_))


def compute_mean_ratios(pairs: HalfFacePairs) -> Tensor:
    """Returns for each pair the [3, S, S / 2] mean ratio of source to target at its yaw."""
    ratios = torch.empty_like(pairs.sources[:, :3])
    for yaw in pairs.yaw.unique():
        is_in_view = pairs.yaw == yaw
        source, target = (x[is_in_view, :3].mean(0) for x in (pairs.sources, pairs.targets))
        ratios[is_in_view] = source / target
    return ratios


def _compute_foreshortening(yaw: Tensor) -> Tensor:
    """Returns [B, 1, 1, S / 2] weights, which are 1 near the midline of a profile."""
    return (torch.linspace(-0.5, 2, GENERATOR_SIZE // 2) * (yaw.view(-1, 1, 1, 1) / 90) ** 2).clamp(
        0, 1
    )


def add_shading(half_faces: Tensor) -> Tensor:
    """Adds the smooth shadows and the higher contrast of a hard light, at a random strength."""
    strength = torch.rand(len(half_faces), 1, 1, 1)
    shading = 0.25 * strength * torch.randn(len(half_faces), 1, 8, 5)
    shading = functional.interpolate(shading, half_faces.shape[2:], mode="bilinear")
    skin_colour = compute_skin_colour(half_faces)
    log_ratio = (half_faces.clamp(min=0.01) / skin_colour).log()
    return (skin_colour * ((1 + 0.7 * strength) * log_ratio + shading).exp()).clamp(max=1)


def distort_faces(faces: Tensor, yaw: Tensor, mean_ratios: Tensor) -> Tensor:
    """Makes [B, 3, S, S / 2] frontal faces look as if they had been warped from the [B] `yaw`."""
    strength = (yaw / 90).view(-1, 1, 1, 1)
    # A turned view resolves little across the face near its midline.
    blurred = functional.avg_pool2d(functional.pad(faces, (2, 2, 0, 0), "replicate"), (1, 5), 1)
    faces = faces.lerp(blurred, _compute_foreshortening(yaw)) * mean_ratios
    # The locator's errors, which the foreshortening magnifies horizontally.
    errors = (
        torch.randn(len(faces), 2, 8, 4) * torch.tensor([0.09, 0.018])[:, None, None] * strength
    )
    grid = functional.affine_grid(torch.eye(2, 3)[None], [1, *faces.shape[1:]], align_corners=False)
    grid = grid + functional.interpolate(errors, faces.shape[2:], mode="bilinear").movedim(1, 3)
    return functional.grid_sample(faces, grid, padding_mode="border", align_corners=False)


def paste_faces(studio_images: Tensor, faces: Tensor, gain: Tensor, face_mask: Tensor) -> Tensor:
    """Tints the people in [B, 4, S, S / 2] images by `gain`, and pastes `faces` within `face_mask`."""
    colours, background_mask = studio_images.split([3, 1], 1)
    tinted = colours * gain.lerp(torch.ones(()), background_mask)
    pasted = tinted.lerp(faces, face_mask * (1 - background_mask))
    return torch.cat([pasted.clamp(0, 1), background_mask], 1)


def _compute_image_loss(outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The L1 errors of the pixels, of their gradients, and of each region's mean absolute gradient.

    The first two are least for a blurred guess. The third asks for detail, wherever in the region.
    """
    loss = (weights * (outputs - targets).abs()).mean()
    for axis, edge_weights in ((2, weights[1:]), (3, weights[:, 1:])):
        actual, expected = (edge_weights * x.diff(dim=axis) for x in (outputs, targets))
        detail_error = functional.avg_pool2d(actual.abs() - expected.abs(), 6, ceil_mode=True)
        loss = loss + (actual - expected).abs().mean() + _DETAIL_WEIGHT * detail_error.abs().mean()
    return loss


def train_generator(
    frontalizer: Frontalizer, pairs: HalfFacePairs, frontal_faces: Tensor, step_count: int
) -> None:
    """Trains `frontalizer.generator` on `pairs`, and on their swaps with the `frontal_faces`."""
    face_mask = compute_face_mask(frontalizer.warp, GENERATOR_SIZE)
    mean_ratios = compute_mean_ratios(pairs)
    swapped_count = round(_SWAPPED_FRACTION * _BATCH_SIZE)

    def compute_loss(progress: float) -> Tensor:
        rows = torch.randint(len(pairs.sources), (_BATCH_SIZE,))
        sources, targets = pairs.sources[rows], pairs.targets[rows]
        swapped = slice(swapped_count)
        faces = frontal_faces[torch.randint(len(frontal_faces), (swapped_count,))]
        yaw = pairs.yaw[rows[swapped]]
        distorted = distort_faces(faces, yaw, mean_ratios[rows[swapped]])
        gain = compute_skin_colour(faces) / compute_skin_colour(targets[swapped, :3])
        # Part of the studio's source remains, so that a profile's midline has real artefacts.
        opacity = 1 - torch.rand(swapped_count, 1, 1, 1) * _compute_foreshortening(yaw)
        sources[swapped] = paste_faces(sources[swapped], distorted, gain, opacity * face_mask)
        targets[swapped] = paste_faces(targets[swapped], faces, gain, face_mask)
        # Concatenated, so that a pair shares its gamma and exposure.
        stacked = torch.cat([add_shading(data.replace_background(sources)), targets[:, :3]], 3)
        gamma, gain = (0.3 * torch.randn(2, _BATCH_SIZE, 1, 1, 1)).tanh().exp()
        stacked = (gain.sqrt() * stacked.clamp(min=1e-3) ** gamma).clamp(max=1)
        inputs, expected = augment.apply_random_greyscale(stacked, 0.05).chunk(2, 3)
        expected = expected.lerp(targets[:, :3], targets[:, 3:])
        return _compute_image_loss(frontalizer.generator(inputs), expected, 0.4 + face_mask)

    minimize_loss(frontalizer.generator, compute_loss, step_count)
