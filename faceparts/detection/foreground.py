"""Estimates the foreground of crops that have no mask.

The network replaces the face segmentation network of HP-Capsule's Sec. 4.1, and `make outline`
trains it. It has seen only faces, so the foreground of any other image is the whole crop.
"""

import hashlib
from functools import cache
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparts.detection import crop_scoring, detector
from faceparts.nn.filters import resize_bilinear, standardise
from faceparts.nn.layers import ResidualBlock, build_conv_block, convert_to_channels_last

INPUT_SIZE = 64  # pixels
WEIGHTS_PATH = Path(__file__).parent.parent / "weights" / "outline.ckpt"
MIN_FACE_SCORE = 0.5  # of `crop_scoring.score_crops`


class ForegroundNetwork(nn.Module):
    """A small U-Net. Its coarsest level spans the whole crop, so it can tell a face from a hand."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            [
                nn.Sequential(
                    build_conv_block(3, 16, kernel=6, stride=4), build_conv_block(16, 16)
                ),
                nn.Sequential(build_conv_block(16, 32, stride=2), build_conv_block(32, 32)),
                nn.Sequential(build_conv_block(32, 48, stride=2), ResidualBlock(48, 48)),
            ]
        )
        self.up = nn.ModuleList([build_conv_block(48 + 32, 32), build_conv_block(32 + 16, 16)])
        self.head = nn.Sequential(nn.Conv2d(16, 4, 3, padding=1), nn.PixelShuffle(2))
        convert_to_channels_last(self)

    def forward(self, images: Tensor) -> Tensor:
        """Maps [B, 3, 64, 64] images in [0, 1] to [B, 32, 32] foreground logits."""
        features = standardise(images).contiguous(memory_format=torch.channels_last)
        skip_connections = []
        for layer in self.down:
            skip_connections.append(features := layer(features))
        for layer, skip in zip(self.up, reversed(skip_connections[:-1]), strict=True):
            upsampled = functional.interpolate(features, scale_factor=2)
            features = layer(torch.cat([upsampled, skip], 1))
        logits: Tensor = self.head(features)[:, 0]
        return logits

    def predict_mask(self, images: Tensor) -> Tensor:
        """Maps [B, 1 or 3, H, W] crops in [0, 1] to [B, H, W] foreground probabilities."""
        pixels, (height, width) = images.expand(-1, 3, -1, -1), images.shape[-2:]
        if (height, width) != (INPUT_SIZE, INPUT_SIZE):
            pixels = functional.interpolate(pixels, INPUT_SIZE, mode="bilinear", antialias=True)
        logits = resize_bilinear(self(pixels).float(), width)
        if height != width:
            logits = functional.interpolate(logits[:, None], (height, width), mode="bilinear")[:, 0]
        return (2 * logits).sigmoid()


class PretrainedForegroundNetwork(ForegroundNetwork):
    """The network with its shipped weights. It stays frozen inside a module that is training."""

    def __init__(self) -> None:
        # Initialization draws random numbers, which would desynchronize a resumed run.
        with torch.random.fork_rng(devices=[]):
            super().__init__()
        self.load_state_dict(torch.load(WEIGHTS_PATH, weights_only=True))
        self.eval().requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)


@cache
def _load_network(device: torch.device) -> PretrainedForegroundNetwork:
    with torch.inference_mode(False):
        return PretrainedForegroundNetwork().float().to(device)


@cache
def get_version() -> str:
    """Returns a cache key that changes with the weights of this network and of the detector."""
    return hashlib.sha256(WEIGHTS_PATH.read_bytes()).hexdigest()[:8] + detector.get_version()


def segment_faces(images: Tensor, is_face: Tensor) -> Tensor:
    """Segments the crops that show a face, and marks the others as all foreground.

    Args:
        images: [B, 1 or 3, H, W] float32 crops in [0, 1].
        is_face: [B] booleans on the same device.

    Returns:
        [B, H, W] uint8 masks, 255 on the foreground.
    """
    masks = (255 * _load_network(images.device).predict_mask(images)).round().byte()
    return masks.masked_fill(~is_face[:, None, None], 255)


def estimate_foreground(images: Tensor) -> Tensor:
    """Estimates the foreground of crops whose content is unknown.

    Args:
        images: [B, 1 or 3, H, W] uint8 crops, on any device.

    Returns:
        [B, H, W] uint8 masks, 255 on the foreground: the face if the detector confirms one in the
        crop, and otherwise the whole crop.
    """
    images = images.float() / 255
    return segment_faces(images, crop_scoring.score_crops(images) > MIN_FACE_SCORE)
