"""Generates a frontal view from the visible half of a turned face."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparts.methods.mvp.extensions.half_face import (
    POINT_COUNT,
    HalfFaceLocator,
    HalfFaceWarp,
    mirror_half_faces,
    mirror_left_facing,
)
from faceparts.methods.mvp.extensions.warp_decoder import WarpDecoder, WarpSynthesizer
from faceparts.nn.layers import build_conv_block, convert_to_channels_last
from faceparts.nn.precision import autocast_if_training

GENERATOR_SIZE = 96  # the height of the generator's half faces
_CHEEK_ROWS, _CHEEK_COLUMNS = slice(52, 62), slice(28, 38)
_MAX_WARP_TO_FRONT = 25  # degrees; a further turn reveals more than a warp of the input can show


def compute_skin_colour(half_faces: Tensor) -> Tensor:
    """Returns the [B, 3, 1, 1] mean colour of the cheek, which is never 0."""
    return half_faces[:, :, _CHEEK_ROWS, _CHEEK_COLUMNS].mean((2, 3), keepdim=True) + 0.02


class HalfFaceGenerator(nn.Module):
    """A U-Net that turns a warped half face into a frontal one.

    It generates what a warp cannot: the eye, the nose and the lips as seen from the front, the
    head's outline, and a plain background. Colours are relative to the skin's, which is preserved.
    """

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 32, 4, stride=2, padding=1)
        height = GENERATOR_SIZE // 4
        self.position_embedding = nn.Parameter(0.3 * torch.randn(1, 32, height, height // 2))
        self.encoder_stages = nn.ModuleList(
            nn.Sequential(build_conv_block(inputs, width, stride=2), build_conv_block(width, width))
            for inputs, width in ((32, 48), (48, 64), (64, 64))
        )
        self.decoder_stages = nn.ModuleList(
            build_conv_block(inputs, width) for inputs, width in ((64, 48), (48, 32), (32, 32))
        )
        # For each of 2 x 2 pixels: a generated colour, the input's weight and the background's.
        self.to_maps = nn.Conv2d(32, 4 * 5, 3, padding=1, padding_mode="replicate")
        self.map_bias = nn.Parameter(torch.zeros(5, GENERATOR_SIZE, GENERATOR_SIZE // 2))
        self.background_colour = nn.Parameter(torch.full((3, 1, 1), 0.85))
        nn.init.zeros_(self.to_maps.weight)
        convert_to_channels_last(self)

    def forward(self, half_faces: Tensor) -> Tensor:
        """Maps [B, 3, GENERATOR_SIZE, GENERATOR_SIZE / 2] images to others, from about 0 to 1."""
        half_faces = half_faces.clamp(0, 1)
        skin_colour = compute_skin_colour(half_faces)
        log_ratio = ((half_faces + 0.02) / skin_colour).log()
        position = functional.interpolate(self.position_embedding, scale_factor=2, mode="bilinear")
        with autocast_if_training(self, half_faces):
            features = self.stem(2 * log_ratio)
            skips = [features := functional.relu(features + position.to(features))]
            for stage in self.encoder_stages:
                skips.append(features := stage(features))
            for stage, skip in zip(self.decoder_stages, skips[-2::-1], strict=True):
                features = stage(functional.interpolate(features, scale_factor=2) + skip)
            maps = functional.pixel_shuffle(self.to_maps(features), 2)
        maps = maps.contiguous().to(half_faces) + self.map_bias
        generated, input_logit, background_logit = maps.split([3, 1, 1], 1)
        face = skin_colour * (0.5 * generated + input_logit.sigmoid() * log_ratio).exp() - 0.02
        return face.lerp(self.background_colour, (3 * background_logit - 2).sigmoid())


def normalise_points(points: Tensor) -> Tensor:
    """Returns [B, 2 * K] features of [B, K, 2] points, free of the face's position and height."""
    centred = points - points.mean(1, keepdim=True)
    return (centred / centred[..., 1:].std(1, keepdim=True).clamp(min=0.05)).flatten(1)


class Frontalizer(nn.Module):
    """Warps the visible half of a face to the mean shape, redraws it, and mirrors it.

    The generator works in the mean shape, where every eye is at the same pixels, so that its output
    is sharp. A linear regression on the input's points then restores the person's own proportions.
    """

    def __init__(self) -> None:
        super().__init__()
        self.locator = HalfFaceLocator()
        self.warp = HalfFaceWarp()
        self.generator = HalfFaceGenerator()
        self.to_frontal_offsets = nn.Linear(2 * POINT_COUNT, 2 * POINT_COUNT)

    def forward(self, images: Tensor, yaw: Tensor) -> Tensor:
        """Returns symmetric frontal views of [B, C, S, S] images. Of the [B] `yaw` it uses the sign."""
        sources = mirror_left_facing(images, yaw).expand(-1, 3, -1, -1)
        points = self.locator(sources)
        faces = mirror_half_faces(self.generator(self.warp(sources, points, GENERATOR_SIZE)))
        offsets = self.to_frontal_offsets(normalise_points(points)).view_as(points)
        # To first order, the opposite offsets invert the spline.
        faces = mirror_half_faces(self.warp(faces, self.warp.template - offsets, GENERATOR_SIZE))
        faces = functional.interpolate(faces, images.shape[-1], mode="bilinear", antialias=True)
        return (faces if images.shape[1] == 3 else faces.mean(1, keepdim=True)).clamp(0, 1)


class FrontalizingSynthesizer(WarpSynthesizer):
    """Warps a view from the generated frontal view, if it is far more frontal than the input.

    Any other view is warped from the input, which is mirrored if it is turned the other way.
    """

    def __init__(self, warp_decoder: WarpDecoder, frontalizer: Frontalizer) -> None:
        super().__init__(warp_decoder)
        self.frontalizer = frontalizer

    def warp_to_views(self, images: Tensor, yaw: Tensor, target_yaws: Tensor) -> Tensor:
        uses_frontal = yaw.abs()[:, None] - target_yaws.abs() >= _MAX_WARP_TO_FRONT
        frontal, rows = images.clone(), uses_frontal.any(1)
        if rows.any():
            frontal[rows] = self.frontalizer(images[rows], yaw[rows])
        views = []
        for mask, target_yaw in zip(uses_frontal.T, target_yaws.T, strict=True):
            sign = torch.where((yaw * target_yaw < 0) & (yaw.abs() >= _MAX_WARP_TO_FRONT), -1, 1)
            sources = torch.where(mask.view(-1, 1, 1, 1), frontal, mirror_left_facing(images, sign))
            views.append(self.warp_decoder(sources, sign * yaw * ~mask, target_yaw))
        return torch.stack(views, 1)
