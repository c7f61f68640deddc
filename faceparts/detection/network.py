"""The detector's cascade: three networks that propose, orient and refine the boxes of faces.

`box_coding` defines a box, and decodes the outputs of the last two.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparts.detection.box_coding import ANCHOR_ASPECT_RATIO, ROLL_BIN_COUNT
from faceparts.nn.affine import build_sampling_grid
from faceparts.nn.layers import ResidualBlock, build_conv_block, convert_to_channels_last

STRIDE = 8  # pixels between the proposal network's cells
ANCHOR_HEIGHT = 32.0  # in pixels; proposals cover heights within about 0.7 octaves of it
MIN_PROPOSAL_HEIGHT = 24.0  # in pixels; a smaller face is not proposed reliably
ORIENTATION_PATCH_SIZE = 32  # side of the orientation network's input, in pixels
PATCH_SIZE = 48  # side of the refinement network's input, in pixels
PATCH_CONTEXT = 1.3  # side of a patch, in heights of its box


class ProposalNetwork(nn.Sequential):
    """A fully convolutional network that predicts one box for each 8 x 8 cell of an image."""

    def __init__(self) -> None:
        head = nn.Conv2d(64, 16, 1)
        super().__init__(
            build_conv_block(3, 16, kernel=4, stride=4),
            build_conv_block(16, 32, kernel=4, stride=2),
            build_conv_block(32, 64, kernel=4, stride=2),
            ResidualBlock(64, 64),
            head,
            nn.PixelShuffle(2),  # each position at stride 16 predicts four cells
        )
        assert head.bias is not None
        head.bias.data[:4] = -4  # nearly every cell is background

    def forward(self, images: Tensor) -> Tensor:
        """Maps [B, 3, H, W] images in [0, 1] to [B, 4, H / 8, W / 8] cells.

        H and W must be multiples of 16. A cell's channels are the face logit, the x and y offsets
        in strides, and the log of the height in anchor heights.
        """
        cells: Tensor = super().forward(images.sqrt())  # the square root brightens shadows
        return cells.float()


def _normalize_patches(patches: Tensor) -> Tensor:
    """Normalizes by the contrast of the centre, so dark faces are as distinct as bright ones."""
    margin = patches.shape[-1] // 4
    centre = patches[..., margin:-margin, margin:-margin].flatten(1)
    mean = centre.mean(1, keepdim=True)
    deviation = (centre - mean).abs().mean(1, keepdim=True) + 0.02
    return ((patches - mean[..., None, None]) / deviation[..., None, None]).clamp(-5, 5)


class OrientationNetwork(nn.Sequential):
    """Rejects most false proposals, and estimates the roll of the others."""

    def __init__(self) -> None:
        super().__init__(
            build_conv_block(3, 16, kernel=4, stride=2),
            build_conv_block(16, 48, kernel=4, stride=2),
            build_conv_block(48, 48),
            build_conv_block(48, 64, kernel=4, stride=2),
            build_conv_block(64, 64),
            nn.Flatten(),
            nn.Linear(64 * 4 * 4, 128, bias=False),
            nn.BatchNorm1d(128),
            nn.ReLU(),
            nn.Linear(128, 4 + ROLL_BIN_COUNT),
        )

    def forward(self, patches: Tensor) -> Tensor:
        """Maps [N, 3, 32, 32] patches in [0, 1] to [N, 16].

        The columns are the face logit, the x and y offsets in box heights, the log scale, and a
        logit for each roll bin.
        """
        outputs: Tensor = super().forward(_normalize_patches(patches))
        return outputs.float()


class RefinementNetwork(nn.Sequential):
    """Classifies a patch as an approximately upright face or not, and regresses its box."""

    def __init__(self) -> None:
        super().__init__(
            build_conv_block(3, 32, kernel=4, stride=2),
            build_conv_block(32, 64, stride=2),
            build_conv_block(64, 64),
            build_conv_block(64, 96, stride=2),
            ResidualBlock(96, 96),
            build_conv_block(96, 128, stride=2),
            nn.Flatten(),
            nn.Linear(128 * 3 * 3, 128, bias=False),
            nn.BatchNorm1d(128),
            nn.ReLU(),
            nn.Linear(128, 6),
        )

    def forward(self, patches: Tensor) -> Tensor:
        """Maps [N, 3, 48, 48] patches in [0, 1] to [N, 6]: the face logit, then the box deltas."""
        outputs: Tensor = super().forward(_normalize_patches(patches))
        return outputs.float()


class Detector(nn.Module):
    """The three networks. The attribute names are the key prefixes in `detector.pt`."""

    def __init__(self) -> None:
        super().__init__()
        self.proposer = ProposalNetwork()
        self.orienter = OrientationNetwork()
        self.checker = RefinementNetwork()
        convert_to_channels_last(self)


def decode_cell_boxes(
    cells: Tensor, scale: float = 1, anchor_height: float = ANCHOR_HEIGHT
) -> Tensor:
    """Returns the [B, h, w, 5] boxes of [B, 4, h, w] cells, in an image `scale` times as large."""
    rows, columns = (
        torch.arange(count, dtype=cells.dtype, device=cells.device) + 0.5
        for count in cells.shape[2:]
    )
    x, y = scale * STRIDE * (columns + cells[:, 1]), scale * STRIDE * (rows[:, None] + cells[:, 2])
    height = scale * anchor_height * cells[:, 3].clamp(-1, 1).exp()
    return torch.stack([x, y, ANCHOR_ASPECT_RATIO * height, height, torch.zeros_like(x)], -1)


def compute_peak_scores(cells: Tensor) -> Tensor:
    """Returns each cell's face probability as [B, h, w], or 0 where a neighbour's is higher."""
    logits = cells[:, 0]
    return logits.sigmoid() * (logits == functional.max_pool2d(logits, 3, 1, 1))


def sample_patches(images: Tensor, boxes: Tensor, patch_size: int) -> Tensor:
    """Samples the patches of boxes bilinearly, with black outside the image.

    Args:
        images: [B, 3, H, W].
        boxes: [B, N, 5], the boxes in each image.
        patch_size: S, the side of a patch in pixels.

    Returns:
        [B * N, 3, S, S] in the channels-last memory format.
    """
    height, width = images.shape[2:]
    x, y, _, box_height, roll = boxes.unbind(-1)
    radius = PATCH_CONTEXT / 2 * box_height
    cos, sin = radius * roll.cos(), radius * roll.sin()
    x_row = torch.stack([cos, -sin, x - width / 2], -1) * (2 / width)
    y_row = torch.stack([sin, cos, y - height / 2], -1) * (2 / height)
    grids = build_sampling_grid(torch.stack([x_row, y_row], -2).flatten(0, 1), patch_size)
    grids = grids.reshape(len(images), -1, patch_size, 2)
    patches = functional.grid_sample(images, grids, align_corners=False)
    return (
        patches.permute(0, 2, 3, 1)
        .contiguous()
        .view(-1, patch_size, patch_size, 3)
        .permute(0, 3, 1, 2)
    )
