"""Any timm model as the trunk of a capsule encoder."""

from torch import Tensor, nn
from torch.nn import functional

from faceparts.methods.hpcapsule.encoder import GRID_SIZE
from faceparts.nn.backbones import Backbone
from faceparts.nn.layers import build_conv_block

_LAYER = -2  # the last but one: a stride of 16 in a ResNet, and a late block in a ViT
_MIN_INPUT_SIZE = 128  # at which that stride gives GRID_SIZE cells


class TimmTrunk(nn.Module):
    """Maps [B, 3, S, S] images to [B, channels, GRID_SIZE, GRID_SIZE] features, as `ResidualTrunk` does."""

    def __init__(self, name: str, image_size: int, channels: int) -> None:
        super().__init__()
        self.backbone = Backbone(name, [_LAYER], max(image_size, _MIN_INPUT_SIZE))
        self.projection = build_conv_block(self.backbone.channels[0], channels, 1)

    def forward(self, images: Tensor) -> Tensor:
        (features,) = self.backbone(images)
        features = self.projection(features)
        if features.shape[-1] != GRID_SIZE:
            features = functional.interpolate(features.float(), GRID_SIZE, mode="bilinear")
        result: Tensor = features
        return result
