"""Synthesizes a view by warping the input's pixels, which preserves identity and sharpness."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from faceparts.io import checkpoints
from faceparts.methods.mvp.network import EncodedFaces, MultiViewPerceptron
from faceparts.methods.mvp.synthesis import ViewSynthesizer
from faceparts.nn.filters import (
    compute_pixel_centres,
    normalise_local_contrast,
    resize_bilinear,
    resize_by_averaging,
)
from faceparts.nn.layers import build_conv_block, convert_to_channels_last
from faceparts.nn.precision import autocast_if_training
from faceparts.ops.sampling import grid_sample
from faceparts.paths import SHIPPED_MVP

_MAP_SIZE = 32  # the side of the network's input and of its output maps
_HIDDEN_UNITS = 128
LOSS_SIZE = 48  # a smooth warp cannot predict finer detail, which would only cost time
# The network's output maps, each with the factor that sets how fast it can grow.
_MAP_SCALES = {"depth": 1.0, "vertical_shift": 0.15, "source_logit": 8.0, "background_logit": 4.0}


class WarpOutput(NamedTuple):
    """The layers of a synthesized view: the warped input, its warped mirror image, a background."""

    layers: Tensor  # [3, B, C, S, S]
    mixing_weights: Tensor  # [3, B, 1, S, S]
    grid: Tensor  # [2 * B, S, S, 2] sampling positions from -1 to 1, the mirror images' last

    @property
    def image(self) -> Tensor:
        return (self.mixing_weights * self.layers).sum(0)

    def compute_loss(self, target: Tensor) -> Tensor:
        """Returns the photometric error against a [B, C, S, S] target, plus the grid's curvature."""
        # Each layer has its own error, since the blend's error would reward ghosting.
        intensity_error = (self.mixing_weights * (self.layers - target).abs()).sum(0).mean()
        contrast = normalise_local_contrast(_to_greyscale(self.image))
        contrast_error = (contrast - normalise_local_contrast(_to_greyscale(target))).abs().mean()
        curvature = sum(self.grid.diff(2, axis).abs().mean() for axis in (1, 2))
        return 6 * intensity_error + contrast_error + target.shape[-1] / 50 * curvature


class WarpDecoder(nn.Module):
    """Predicts the depth of each pixel of the target view, and samples the input by a rotation.

    The angle enters through that rotation, so a view between the trained ones is a pose and not a
    blend. Each pixel mixes three layers: the warped input; its warped mirror image, for the side
    that the input hides; and a uniform background.

    Args:
        use_background: Whether the background layer can have any weight.
    """

    background_bias: Tensor
    map_scales: Tensor

    def __init__(self, use_background: bool = True) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            build_conv_block(1, 16, 4, stride=2), build_conv_block(16, 32, stride=2)
        )
        self.global_encoder = nn.Sequential(
            build_conv_block(32, 64, stride=2), nn.Flatten(), nn.Linear(64 * 4 * 4, _HIDDEN_UNITS)
        )
        self.angle_embedding = nn.Linear(4, _HIDDEN_UNITS)
        self.global_decoder = nn.Sequential(
            nn.SiLU(),
            nn.Linear(_HIDDEN_UNITS, _HIDDEN_UNITS),
            nn.SiLU(),
            nn.Linear(_HIDDEN_UNITS, 32 * 8 * 8),
        )
        # A yaw rotation keeps every point in its row, so each output row sees the input's row.
        self.row_projection = nn.Conv2d(32, 32, (1, 8))
        output_layer = nn.Conv2d(24, len(_MAP_SCALES), 3, padding=1, padding_mode="replicate")
        self.map_head = nn.Sequential(
            nn.SiLU(),
            nn.Conv2d(32, 4 * 24, 3, padding=1),
            nn.PixelShuffle(2),
            nn.SiLU(),
            nn.Upsample(scale_factor=2, mode="bilinear"),
            output_layer,
        )
        for parameter in output_layer.parameters():
            nn.init.zeros_(parameter)
        self.background_intensity = nn.Parameter(torch.tensor(-0.8))  # before a sigmoid
        self.register_buffer("background_bias", torch.tensor(-2.0 if use_background else -1e4))
        self.register_buffer("map_scales", torch.tensor([*_MAP_SCALES.values()]), persistent=False)
        convert_to_channels_last(self)

    def forward(self, images: Tensor, yaw: Tensor, target_yaw: Tensor) -> Tensor:
        """Warps [B, C, S, S] images of any size from their [B] `yaw` to `target_yaw`, in degrees."""
        return self.compute_layers(images, yaw, target_yaw).image

    def compute_loss(
        self, images: Tensor, yaw: Tensor, target: Tensor, target_yaw: Tensor
    ) -> Tensor:
        size = min(images.shape[-1], LOSS_SIZE)
        output = self.compute_layers(resize_by_averaging(images, size), yaw, target_yaw)
        return output.compute_loss(resize_by_averaging(target, size))

    def compute_layers(self, images: Tensor, yaw: Tensor, target_yaw: Tensor) -> WarpOutput:
        """As `forward`, before the layers are mixed."""
        size, sources = images.shape[-1], torch.cat([images, images.flip(-1)])
        source_angle, target_angle = (
            torch.cat([yaw, -yaw]).deg2rad(),
            target_yaw.repeat(2).deg2rad(),
        )
        maps = resize_bilinear(self._predict_maps(sources, source_angle, target_angle), size)
        depth, vertical_shift, *logit_maps = maps.unbind(1)

        rotation = (target_angle - source_angle)[:, None, None]
        x, y = compute_pixel_centres(size, images.device).view(size, size, 2).unbind(-1)
        depth = depth + 0.3 - 0.8 * x.square()  # a residual on a round head
        # Seen from halfway between the views, a point moves by its depth times the chord.
        grid_x, grid_y = x - 2 * (rotation / 2).sin() * depth, y + rotation * vertical_shift
        grid = torch.stack([grid_x, grid_y], -1)
        warped = grid_sample(sources, grid, "border")
        background = self.background_intensity.sigmoid().expand_as(images)

        # The prior prefers the source with the smaller rotation, and copies the input at none.
        source_logits, background_logits = (logit.unflatten(0, (2, -1)) for logit in logit_maps)
        prior = -(rotation.abs() + 0.02).log().unflatten(0, (2, -1))
        logits = [
            source_logits[0] + 2 * prior[0] + 1,
            source_logits[1] + prior[1],
            background_logits[0] + self.background_bias,
        ]
        mixing_weights = torch.stack(logits).softmax(0)[:, :, None]
        return WarpOutput(torch.stack([*warped.chunk(2), background]), mixing_weights, grid)

    def _predict_maps(self, images: Tensor, source_angle: Tensor, target_angle: Tensor) -> Tensor:
        inputs = normalise_local_contrast(resize_by_averaging(_to_greyscale(images), _MAP_SIZE))
        rotation = target_angle - source_angle
        angles = torch.stack([source_angle, target_angle, rotation, rotation.cos()], 1)
        with autocast_if_training(self, images):
            features = self.stem(inputs)
            latent = 0.3 * self.global_encoder(features) + self.angle_embedding(2 * angles)
            hidden = self.global_decoder(latent).view(-1, 8, 8, 32).permute(0, 3, 1, 2)
            maps: Tensor = self.map_head(hidden + self.row_projection(features)).to(images)
        return maps * self.map_scales[:, None, None]


class WarpSynthesizer(ViewSynthesizer):
    """Synthesizes with a `WarpDecoder`, from the input's estimated yaw. It does not use h2."""

    def __init__(self, warp_decoder: WarpDecoder) -> None:
        super().__init__()
        self.warp_decoder = warp_decoder

    def synthesize(self, network: MultiViewPerceptron, faces: EncodedFaces, yaw: Tensor) -> Tensor:
        source_yaw = network.yaw_estimator.estimate(network, faces)
        return self.warp_to_views(faces.images, source_yaw, yaw[:, None])[:, 0]

    def synthesize_all_views(
        self, network: MultiViewPerceptron, faces: EncodedFaces
    ) -> tuple[Tensor, Tensor]:
        yaw = network.yaw_estimator.estimate(network, faces)
        return self.warp_to_views(faces.images, yaw, network.views.expand(len(yaw), -1)), yaw

    def warp_to_views(self, images: Tensor, yaw: Tensor, target_yaws: Tensor) -> Tensor:
        """Returns [B, V, C, S, S] views at the [B, V] `target_yaws`, of images at the [B] `yaw`."""
        return torch.stack([self.warp_decoder(images, yaw, target) for target in target_yaws.T], 1)


def load_shipped_weights(synthesizer: ViewSynthesizer) -> None:
    """Loads the weights of `shipped-mvp` into every layer of a `WarpSynthesizer`."""
    shipped = checkpoints.extract_network_weights(checkpoints.read_checkpoint(SHIPPED_MVP))
    weights = {key: shipped[f"synthesizer.{key}"] for key in synthesizer.state_dict()}
    checkpoints.load_weights(synthesizer, weights)


def _to_greyscale(images: Tensor) -> Tensor:
    return images.mean(1, keepdim=True)
