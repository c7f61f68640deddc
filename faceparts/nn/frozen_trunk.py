"""A trunk whose only trained layers follow a frozen vision transformer."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparts.nn.backbones import Backbone
from faceparts.nn.filters import resize_by_averaging

_BLOCK_INDICES, _GRID_SIZE = (-7, -5, -3), 4
_INPUT_SIZE = 176  # 11 patches of 16 px, or 12 of 14 px


class PooledBackbone(nn.Module):
    """Three late blocks of a frozen timm transformer, each pooled to a 4 x 4 grid.

    Attributes:
        configuration: What determines the features, besides the weights.
    """

    def __init__(self, name: str) -> None:
        super().__init__()
        self.backbone = Backbone(name, _BLOCK_INDICES, _INPUT_SIZE).requires_grad_(False)
        self.configuration = name, _BLOCK_INDICES, _INPUT_SIZE, _GRID_SIZE
        self.output_shape = sum(self.backbone.channels), _GRID_SIZE**2

    def forward(self, images: Tensor) -> Tensor:
        """Returns the [B, *output_shape] features of [B, 1 or 3, S, S] images from 0 to 1."""
        blocks = self.backbone(images.expand(-1, 3, -1, -1))
        pooled = [resize_by_averaging(functional.normalize(x.float()), _GRID_SIZE) for x in blocks]
        return torch.cat(pooled, 1).flatten(2)


class FrozenTrunk(nn.Module):
    """Maps images to [B, width] by a linear layer on the features of a `PooledBackbone`.

    Attributes:
        load_cached_features: If set, it replaces calls of `pooled_backbone`.
    """

    def __init__(self, backbone: str, width: int) -> None:
        super().__init__()
        self.pooled_backbone = PooledBackbone(backbone)
        self.load_cached_features: Callable[[Tensor], Tensor] | None = None
        channel_count, cell_count = shape = self.pooled_backbone.output_shape
        self.head = nn.Sequential(
            nn.Flatten(),
            nn.BatchNorm1d(channel_count * cell_count, eps=1e-8, affine=False),
            nn.Unflatten(1, shape),
            nn.Dropout1d(0.5),  # of whole channels, since neighbouring cells are correlated
            nn.Flatten(),
            nn.Linear(channel_count * cell_count, width, bias=False),
            nn.BatchNorm1d(width),
        )

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.head((self.load_cached_features or self.pooled_backbone)(images))
        return features
