"""The networks in `detector_legacy.pt`, which detect upright faces only."""

from functools import cache

import torch
from torch import nn

from faceparts.detection import network
from faceparts.detection.pretrained import WEIGHTS_PATH, load_frozen
from faceparts.nn.layers import ResidualBlock, build_conv_block

ANCHOR_HEIGHT = 28.0  # pixels


class _LegacyNetworks(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.proposer = nn.Sequential(
            build_conv_block(3, 16, kernel=4, stride=2),
            build_conv_block(16, 32, stride=2),
            build_conv_block(32, 48, stride=2),
            ResidualBlock(48, 48),
            build_conv_block(48, 48),
            nn.Conv2d(48, 4, 1),
        )
        self.checker = network.RefinementNetwork()


@cache
def load_networks(device: torch.device) -> _LegacyNetworks:
    return load_frozen(_LegacyNetworks, WEIGHTS_PATH.with_stem("detector_legacy"), device)
