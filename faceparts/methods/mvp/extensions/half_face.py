"""Locates the half of a face that the camera sees, and warps it to the mean frontal face.

Every face here has a yaw of about 0 or more, so that its half on the image's left is visible. A
*half face* is a [B, C, S, S / 2] image: the left half of a frontal crop. Coordinates run from -1 to
1 across a whole crop.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparts.nn.filters import (
    compute_pixel_centres,
    normalise_local_contrast,
    resize_by_averaging,
    standardise_jointly,
)
from faceparts.nn.layers import build_conv_block, convert_to_channels_last
from faceparts.nn.precision import autocast_if_training

# The points lie on the forehead, brow, eye, nose, lips and jaw; the first are on the midline.
POINT_COUNT, MIDLINE_POINT_COUNT = 23, 7
LOCATOR_SIZE = 64  # the side of the locator's input
GRID_SIZE = 48  # the height at which the spline is evaluated


class HalfFaceLocator(nn.Module):
    """A small U-Net whose heatmaps give the points of the visible half of a face."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = build_conv_block(4, 16, 4, stride=2)
        self.encoder_stages = nn.ModuleList(
            nn.Sequential(build_conv_block(inputs, width, stride=2), build_conv_block(width, width))
            for inputs, width in ((16, 32), (32, 64), (64, 64))
        )
        self.decoder_stages = nn.ModuleList([build_conv_block(64, 32), build_conv_block(32, 32)])
        self.to_heatmaps = nn.Conv2d(32, POINT_COUNT, 1)
        convert_to_channels_last(self)

    def forward(self, images: Tensor) -> Tensor:
        """Returns the [B, POINT_COUNT, 2] points of [B, 3, S, S] images from 0 to 1."""
        images = resize_by_averaging(images, LOCATOR_SIZE)
        contrast = normalise_local_contrast(images.mean(1, keepdim=True))
        inputs = torch.cat([standardise_jointly(images), contrast], 1)
        with autocast_if_training(self, images):
            features, skips = self.stem(inputs), []
            for stage in self.encoder_stages:
                skips.append(features := stage(features))
            for stage, skip in zip(self.decoder_stages, skips[-2::-1], strict=True):
                features = stage(functional.interpolate(features, scale_factor=2) + skip)
            logits: Tensor = self.to_heatmaps(features).to(images)
        # Stretched, so that a point can lie on the crop's edge or just beyond it.
        positions = 1.25 * compute_pixel_centres(logits.shape[-1], images.device).to(images)
        return logits.flatten(2).softmax(2) @ positions


class HalfFaceWarp(nn.Module):
    """A thin-plate spline from the mean half face to a face's own points.

    Attributes:
        template: The [POINT_COUNT, 2] points of the mean frontal face.
        spline_weights: [POINT_COUNT, GRID_SIZE, GRID_SIZE / 2]. The spline is linear in the points
            that it maps to, and these are each point's weights at each pixel.
    """

    template: Tensor
    spline_weights: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("template", torch.zeros(POINT_COUNT, 2))
        self.register_buffer("spline_weights", torch.zeros(POINT_COUNT, GRID_SIZE, GRID_SIZE // 2))

    def forward(self, images: Tensor, points: Tensor, size: int) -> Tensor:
        """Returns [B, C, size, size / 2] half faces, whose [B, K, 2] `points` are the template's."""
        offsets = torch.einsum("khw,bkc->bchw", self.spline_weights, points - self.template)
        offsets = functional.interpolate(offsets, (size, size // 2), mode="bilinear")
        pixels = compute_pixel_centres(size, images.device).view(size, size, 2)[:, : size // 2]
        grid = pixels + offsets.permute(0, 2, 3, 1)
        return functional.grid_sample(images, grid, "bicubic", "border", align_corners=False)


def mirror_half_faces(half_faces: Tensor) -> Tensor:
    """Returns the symmetric [B, C, S, S] faces."""
    return torch.cat([half_faces, half_faces.flip(-1)], -1)


def mirror_left_facing(images: Tensor, yaw: Tensor) -> Tensor:
    """Mirrors those of the [B, C, S, S] images whose [B] yaw is negative."""
    return torch.where((yaw < 0).view(-1, 1, 1, 1), images.flip(-1), images)
