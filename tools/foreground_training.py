"""Trains the foreground network on rendered masks, and on photos that a teacher has labelled.

The teacher is one linear layer on a frozen backbone. It is fitted on rendered faces only, and the
backbone's features transfer it to photographs.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional
from tqdm import tqdm, trange

from faceparts.detection.foreground import INPUT_SIZE, ForegroundNetwork
from faceparts.nn import augment
from faceparts.nn.filters import gaussian_blur
from faceparts.nn.precision import autocast_if_training

_TEACHER_UPSCALE = 3  # mask pixels along each side of a backbone patch
_BATCH_SIZE = 64


def compute_pseudo_masks(
    extract_features: Callable[[Tensor], Tensor], rendered: Tensor, masks: Tensor, photos: Tensor
) -> Tensor:
    """Fits the teacher on rendered faces, and labels photos with it.

    Args:
        extract_features: Maps [B, 3, H, W] images in [0, 1] to [B, D, h, w] features.
        rendered: [M, 3, H, W] uint8 rendered faces.
        masks: [M, H, W] uint8 masks of `rendered`.
        photos: [N, 3, H, W] uint8 crops to label.

    Returns:
        [N, H, W] uint8 masks.
    """
    features = torch.cat([extract_features(batch / 255) for batch in rendered.split(16)])
    side = _TEACHER_UPSCALE * features.shape[-1]
    targets = functional.adaptive_avg_pool2d(masks[:, None] / 255, side)
    teacher = nn.Sequential(
        nn.Conv2d(features.shape[1], _TEACHER_UPSCALE**2, 1), nn.PixelShuffle(_TEACHER_UPSCALE)
    )
    optimizer = torch.optim.AdamW(teacher.parameters(), 0.05, weight_decay=0.02)
    for rows in torch.randint(len(features), (300, 32)):
        optimizer.zero_grad()
        logits = teacher(features[rows])
        functional.binary_cross_entropy_with_logits(logits, targets[rows]).backward()
        optimizer.step()

    pseudo_masks = []
    for batch in tqdm(photos.split(16), "Labelling photos", unit="batch"):
        logits = gaussian_blur(teacher(extract_features(batch / 255)).detach(), 0.02)
        logits = functional.interpolate(logits, batch.shape[-1], mode="bilinear")[:, 0]
        pseudo_masks.append((255 * (2 * logits).sigmoid()).round().byte())
    return torch.cat(pseudo_masks)


def train_student(images: Tensor, masks: Tensor, steps: int) -> ForegroundNetwork:
    """Trains a network on [N, 3, 64, 64] uint8 images and their [N, 64, 64] uint8 masks."""
    network = ForegroundNetwork()
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, steps, pct_start=0.1)
    for _ in trange(steps, desc="Training the foreground network"):
        rows = torch.randint(len(images), (_BATCH_SIZE,))
        stacked = torch.cat([images[rows], masks[rows, None]], 1) / 255
        stacked = augment.warp(stacked, augment.sample_warps(stacked, 30, 0.3, 0.1, mirror=True))
        with autocast_if_training(network, stacked):
            logits = network(
                augment.apply_random_greyscale(augment.jitter_colour(stacked[:, :3], 0.5), 0.15)
            )
        targets = functional.adaptive_avg_pool2d(stacked[:, 3], INPUT_SIZE // 2)
        optimizer.zero_grad()
        functional.binary_cross_entropy_with_logits(logits.float(), targets).backward()
        optimizer.step()
        scheduler.step()
    return network.eval()
