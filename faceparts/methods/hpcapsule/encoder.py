"""The capsule encoder (Eq. 1): its interface, and the paper's, which is SCAE's (Kosiorek et al., 2019)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from faceparts.nn.filters import compute_pixel_centres, standardise
from faceparts.nn.layers import ResidualBlock, build_conv_block, convert_to_channels_last
from faceparts.nn.precision import autocast_if_training

GRID_SIZE = 8  # cells along a side of a trunk's feature map

_FEATURE_SIZE, _COLOUR_HIDDEN_SIZE, _PRESENCE_NOISE = 16, 32, 4.0  # SCAE's values
_FIELD_SIZES = [1, 2, 1, 1, 2, _FEATURE_SIZE]  # presence, scale, rotation, shear, shift, feature
_INITIAL_SHIFT = 0.6
# Not in SCAE. Tuned on validation people, so that poses change slowly and attention sharpens quickly.
_POSE_GAIN, _ATTENTION_GAIN = 0.05, 2.0


class Subparts(NamedTuple):
    """The parameters of K subpart capsules that depend on the image (Eq. 1 and 3).

    Attributes:
        presence: p, of shape [B, K], from 0 to 1.
        pose: theta, of shape [B, K, 2, 3]: affine maps from the template into the image, with both
            running from -1 to 1.
        colour: C, of shape [B, K, 3], which multiplies the template.
        feature: f, of shape [B, K, D].
    """

    presence: Tensor
    pose: Tensor
    colour: Tensor
    feature: Tensor

    def detach(self) -> "Subparts":
        return Subparts(*(tensor.detach() for tensor in self))


class SubpartEncoder(nn.Module):
    """The interface of a capsule encoder. Subclass it for `--model.encoder`.

    A subclass's constructor receives those of HPCapsule's settings that it names, such as
    `subparts` and `image_size`.

    Attributes:
        feature_size: D, the length of each capsule's `feature`. A subclass must set it.
    """

    feature_size: int

    def forward(self, images: Tensor) -> Subparts:
        """Encodes [B, 3, S, S] images whose values run from 0 to 1."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(images).")

    def initialize_from_data(self, mean_foreground: Tensor) -> None:
        """Receives the training faces' mean [S, S] mask each time that training starts."""


class ResidualTrunk(nn.Sequential):
    """Sec. 4.1's two residual blocks, from images to [B, 2 * width, GRID_SIZE, GRID_SIZE] features."""

    def __init__(self, image_size: int, width: int) -> None:
        stride = image_size // (2 * GRID_SIZE)
        super().__init__(
            build_conv_block(3, width, stride + 2 * (stride // 4), stride),
            ResidualBlock(width, width),
            ResidualBlock(width, 2 * width, stride=2),
        )

    def forward(self, images: Tensor) -> Tensor:
        inputs = standardise(images).contiguous(memory_format=torch.channels_last)
        features: Tensor = super().forward(inputs)
        return features


class SCAEEncoder(SubpartEncoder):
    """Each capsule pools the feature map under its own attention, and reads its parameters from that.

    Args:
        trunk: Maps images to [B, channels, GRID_SIZE, GRID_SIZE] features.
        channels: Of those features.
        subpart_count: K.
        initial_scale: A template's side at the start, as a fraction of the image's.
    """

    feature_size = _FEATURE_SIZE
    gain: Tensor

    def __init__(
        self, trunk: nn.Module, channels: int, subpart_count: int, initial_scale: float
    ) -> None:
        super().__init__()
        self.trunk = trunk
        # SCAE's learned bias for each cell. It starts as a ramp, which encodes the cell's position.
        self.cell_bias = nn.Parameter(compute_pixel_centres(GRID_SIZE) @ torch.randn(2, channels))
        self.attention = nn.Linear(channels, subpart_count)
        self.readout = nn.Parameter(0.1 * torch.randn(subpart_count, channels, sum(_FIELD_SIZES)))
        bias = torch.zeros(subpart_count, sum(_FIELD_SIZES))
        bias[:, 1:3] = torch.tensor(min(initial_scale, 0.95)).logit()
        bias[:, 5:7].uniform_(-_INITIAL_SHIFT, _INITIAL_SHIFT)
        self.readout_bias = nn.Parameter(bias)
        self.colour = nn.Sequential(
            nn.Linear(_FEATURE_SIZE, _COLOUR_HIDDEN_SIZE),
            nn.ReLU(),
            nn.Linear(_COLOUR_HIDDEN_SIZE, 3),
        )
        gain = torch.tensor([1] + [_POSE_GAIN] * 6 + [1] * _FEATURE_SIZE)
        self.register_buffer("gain", gain, persistent=False)
        convert_to_channels_last(self)

    def forward(self, images: Tensor) -> Subparts:
        with autocast_if_training(self, images):
            features = self.trunk(images)
        features = features.flatten(2).mT.to(images) + self.cell_bias  # [B, cells, channels]
        # SCAE's 1 x 1 convolution is linear, so it can follow the pooling, at 1/64 of the cost.
        pooled = (_ATTENTION_GAIN * self.attention(features)).mT.softmax(-1) @ features
        outputs = torch.einsum("bkd,kdf->bkf", pooled, self.readout).contiguous()
        outputs = self.readout_bias + self.gain * outputs
        logit, scale, angle, shear, shift, feature = outputs.split(_FIELD_SIZES, -1)
        if self.training:  # the noise pushes presence towards 0 or 1
            logit = logit + _PRESENCE_NOISE * (torch.rand_like(logit) - 0.5)
        pose = _compose_pose(scale, angle, shear, shift)
        colour = 2 * self.colour(feature).sigmoid()  # Eq. 3: C = MLP(f)
        return Subparts(logit[..., 0].sigmoid(), pose, colour, feature)


def _compose_pose(scale: Tensor, angle: Tensor, shear: Tensor, shift: Tensor) -> Tensor:
    """Builds [B, K, 2, 3] affine maps from the six unbounded pose outputs."""
    width, height = (scale.sigmoid() + 0.01).split(1, -1)
    cos, sin, shear = angle.cos(), angle.sin(), shear.tanh()
    x, y = shift.tanh().split(1, -1)
    entries = [
        *(width * cos, height * (shear * cos - sin), x),
        *(width * sin, height * (shear * sin + cos), y),
    ]
    pose: Tensor = torch.cat(entries, -1).unflatten(-1, (2, 3))
    return pose
