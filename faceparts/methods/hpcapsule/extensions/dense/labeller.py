"""The labeller: the student's U-Net, which also reads the ViT's features.

It learns the seed labels, which only frontal photos and rendered faces have. The ViT's features
carry them over to the turned photos, on which the capsules are wrong.
"""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparts.methods.hpcapsule.extensions.dense.labels import (
    LabelledFaces,
    build_batch,
    compute_label_losses,
    swap_mirrored_points,
    warp_maps,
)
from faceparts.methods.hpcapsule.extensions.dense.maps import MAP_SIZE
from faceparts.methods.hpcapsule.extensions.dense.student import (
    CLASS_COUNT,
    ENCODER_WIDTHS,
    Student,
    compute_expected_positions,
)
from faceparts.methods.optimization import build_optimizer_config, compute_lr_multiplier
from faceparts.nn import augment
from faceparts.nn.precision import autocast_if_training

_BATCH_SIZE, _LEARNING_RATE, _WEIGHT_DECAY = 12, 0.008, 0.05
_LOSS_WEIGHTS = {"part": 1.0, "side": 0.1, "point": 2.0}
_COLOUR_JITTER, _TOKEN_DROPOUT = 0.5, 0.1
_TOKEN_WIDTH, _TOKEN_LEVELS = 64, (1, 2)  # the encoder blocks that receive the tokens


class Labeller(nn.Module):
    """Maps images, and the ViT's [B, D, h, h] features of them before `warps`, to U-Net features."""

    def __init__(self, feature_size: int, point_count: int) -> None:
        super().__init__()
        self.unet = Student(point_count)
        self.embed = nn.Sequential(
            nn.Dropout2d(_TOKEN_DROPOUT), nn.Conv2d(feature_size, _TOKEN_WIDTH, 1), nn.ReLU()
        )
        self.projections = nn.ModuleList(
            nn.Conv2d(_TOKEN_WIDTH, ENCODER_WIDTHS[level], 1) for level in _TOKEN_LEVELS
        )

    def forward(self, images: Tensor, tokens: Tensor, warps: Tensor) -> Tensor:
        sizes = [images.shape[-1] // 2 ** (level + 1) for level in _TOKEN_LEVELS]
        tokens = warp_maps(self.embed(tokens), warps, sizes[0], "zeros")
        with autocast_if_training(self, images):
            residuals = {
                level: projection(functional.adaptive_avg_pool2d(tokens, size))
                for level, projection, size in zip(
                    _TOKEN_LEVELS, self.projections, sizes, strict=True
                )
            }
            features: Tensor = self.unet(images, residuals)
        return features


@torch.enable_grad()
def fit_labeller(
    seeds: LabelledFaces, tokens: Tensor, sampling_weights: Tensor, step_count: int
) -> Labeller:
    """Fits a new labeller to N faces, with [N, D, h, h] `tokens` and [N] `sampling_weights`."""
    labeller = Labeller(tokens.shape[1], seeds.points.shape[1])
    groups = labeller.unet.build_parameter_groups(_LEARNING_RATE, _WEIGHT_DECAY)
    lr_multiplier = partial(compute_lr_multiplier, total_steps=step_count)
    config = build_optimizer_config(groups, labeller.parameters(), lr_multiplier, True, True)
    for _ in range(step_count):
        rows = torch.multinomial(sampling_weights, _BATCH_SIZE, replacement=True)
        warps = augment.sample_warps(rows, rotation=20, zoom=0.25, shift=0.1, mirror=True)
        batch = build_batch(seeds, rows, warps)
        images = augment.jitter_colour(batch["image"], _COLOUR_JITTER)
        features = labeller(images, tokens[rows], warps)
        losses = compute_label_losses(labeller.unet, features, batch)
        config["optimizer"].zero_grad()
        torch.stack([_LOSS_WEIGHTS[name] * loss for name, loss in losses.items()]).sum().backward()
        config["optimizer"].step()
        config["lr_scheduler"]["scheduler"].step()
    return labeller.eval()


@torch.no_grad()
def predict_labels(labeller: Labeller, images: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """Averages the labeller's outputs for [N, 3, S, S] uint8 `images` and for their mirror images.

    Returns:
        The part head's [N, 6, MAP_SIZE, MAP_SIZE] logits, and the [N, 2P, 2] points.
    """
    unet, logits, points = labeller.unet, [], []
    assert unet.point_head is not None
    mirror = torch.tensor([-1.0, 1.0])
    for batch, batch_tokens in zip(images.split(4), tokens.split(4), strict=True):
        warps = torch.eye(2, 3).repeat(2 * len(batch), 1, 1)
        warps[len(batch) :, 0, 0] = -1
        features = labeller(
            torch.cat([batch, batch.flip(3)]) / 255, batch_tokens.repeat(2, 1, 1, 1), warps
        )
        plain, mirrored = unet.part_head(features).chunk(2)
        mirrored[:, CLASS_COUNT] *= -1
        mean = (plain + mirrored.flip(3)) / 2
        logits.append(functional.interpolate(mean, MAP_SIZE, mode="bilinear").contiguous())
        plain, mirrored = compute_expected_positions(unet.point_head(features)).chunk(2)
        points.append((plain + swap_mirrored_points(mirrored) * mirror) / 2)
    return torch.cat(logits), torch.cat(points)
