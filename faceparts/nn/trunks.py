"""Maps a face crop to one vector. Our MVP recipes and their baselines share these, to be comparable."""

import torch
from torch import Tensor, nn

from faceparts.nn.backbones import Backbone
from faceparts.nn.filters import resize_bilinear, standardise_jointly
from faceparts.nn.layers import build_conv_block, convert_to_channels_last

_FEATURE_INDEX = 3  # a ResNet's map at stride 16, or a transformer's fourth block
_GRID_SIZE = 4


class ConvTrunk(nn.Sequential):
    """Four convolutions and a linear layer, from [B, channel_count, S, S] images to [B, width]."""

    def __init__(self, image_size: int, channel_count: int, width: int) -> None:
        super().__init__(
            build_conv_block(
                channel_count, 32, kernel=image_size // 16 + 2, stride=image_size // 16
            ),
            build_conv_block(32, 64, stride=2),
            build_conv_block(64, 64),
            build_conv_block(64, 128, stride=2),
            nn.Flatten(),
            nn.Linear(128 * _GRID_SIZE**2, width, bias=False),
            nn.BatchNorm1d(width),
        )
        convert_to_channels_last(self)

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = super().forward(standardise_jointly(images))
        return features


class PretrainedTrunk(nn.Module):
    """A timm model's early stages, a learned spatial pooling per channel, and a linear layer."""

    def __init__(self, image_size: int, backbone: str, width: int) -> None:
        super().__init__()
        self.backbone = Backbone(backbone, [_FEATURE_INDEX], image_size)
        # Edge and colour filters need no training, and their gradients cost the most.
        self.backbone.freeze_stem()
        (channel_count,) = self.backbone.channels
        self.pooling_weights = nn.Parameter(
            torch.full((channel_count, _GRID_SIZE, _GRID_SIZE), 1 / _GRID_SIZE)
        )
        self.head = nn.Sequential(
            nn.Dropout(0.2), nn.Linear(channel_count, width, bias=False), nn.BatchNorm1d(width)
        )
        convert_to_channels_last(self)

    def forward(self, images: Tensor) -> Tensor:
        """Returns [B, width] features of [B, 1 or 3, S, S] images from 0 to 1."""
        (maps,) = self.backbone(images.expand(-1, 3, -1, -1))
        size = maps.shape[-1]
        pooled = (maps * resize_bilinear(self.pooling_weights, size)).sum((2, 3)) * (
            _GRID_SIZE / size
        ) ** 2
        features: Tensor = self.head(pooled)
        return features


def build_trunk(image_size: int, channel_count: int, backbone: str | None, width: int) -> nn.Module:
    """Builds a `PretrainedTrunk` if `backbone` names a timm model, or else a `ConvTrunk`."""
    if backbone is None:
        return ConvTrunk(image_size, channel_count, width)
    return PretrainedTrunk(image_size, backbone, width)
