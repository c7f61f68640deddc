"""Trains the shipped warp decoder on rendered heads, whose landmarks supervise the warp.

With a photometric loss alone the depth stays a smooth ellipsoid: across many framings and lights,
the network never locates the nose.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import trange

from faceparts.data.pairs import PairsDataModule
from faceparts.data.records import NEUTRAL_LIGHT
from faceparts.methods.mvp.extensions.warp_decoder import LOSS_SIZE, WarpDecoder
from faceparts.methods.optimization import compute_lr_multiplier
from faceparts.nn import augment
from faceparts.nn.filters import resize_by_averaging

_BATCH_SIZE = 12
# Indices into iBUG's 68 landmarks: the jaw, brow, nostril, eye and lips on the image's left, and
# their counterparts on its right.
_LEFT = [*range(8), *range(17, 22), 31, 32, *range(36, 42), 48, 49, 50, 58, 59, 60, 61, 67]
_RIGHT = [*range(16, 8, -1), *range(26, 21, -1), 35, 34, 45, 44, 43, 42, 47, 46]
_RIGHT += [54, 53, 52, 56, 55, 64, 63, 65]
MIRROR_INDICES = torch.arange(68)
MIRROR_INDICES[_LEFT + _RIGHT] = torch.tensor(_RIGHT + _LEFT)
_OCCLUSION_YAWS = torch.full((68,), 45.0).index_fill_(0, torch.arange(17), 15.0)  # degrees


def _compute_visibility(yaw: Tensor) -> Tensor:
    """Returns a [B, 68] mask. A positive yaw occludes the landmarks on the image's right."""
    side = torch.zeros(68)
    side[_LEFT], side[_RIGHT] = -1, 1
    return side * yaw[:, None] < _OCCLUSION_YAWS


def compute_landmark_loss(
    grid: Tensor, source_landmarks: Tensor, target_landmarks: Tensor, target_yaw: Tensor
) -> Tensor:
    """Returns the mean distance from the source's landmarks to where the target's are sampled.

    Args:
        grid: `WarpOutput.grid`, of shape [2 * B, S, S, 2].
        source_landmarks: [B, 68, 2] from -1 to 1.
        target_landmarks: [B, 68, 2] from -1 to 1.
        target_yaw: [B] degrees.
    """
    mirrored = source_landmarks[:, MIRROR_INDICES] * torch.tensor([-1, 1])
    expected = torch.cat([source_landmarks, mirrored])
    positions = target_landmarks.repeat(2, 1, 1)[:, None]
    sampled = functional.grid_sample(grid.permute(0, 3, 1, 2), positions, align_corners=False)
    is_valid = _compute_visibility(target_yaw) & (target_landmarks.abs().amax(2) < 0.95)
    return (sampled[:, :, 0].mT - expected).norm(dim=2)[is_valid.repeat(2, 1)].mean()


def train_warp_decoder(data: PairsDataModule, step_count: int) -> WarpDecoder:
    """Returns a decoder in eval mode, trained on `data`, the rendered `turning` subset."""
    crops, rng = data.crops, np.random.default_rng(0)
    rows = np.array(
        [r for r in crops.get_row_indices("train") if crops.records[r].light == NEUTRAL_LIGHT]
    )
    rows_by_person = rows.reshape(len(np.unique(crops.person[rows])), -1)

    def load_views(rows: np.ndarray, warps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the augmented images, their yaws and their landmarks."""
        faces = data.as_floats(crops.get_scoring_batch(rows))
        landmarks = (2 * faces["landmarks_68"] + 1) / data.image_size - 1
        landmarks = (landmarks - warps[:, None, :, 2]) @ warps[:, :, :2].inverse().mT
        return (
            augment.warp(resize_by_averaging(faces["image"], LOSS_SIZE), warps),
            faces["yaw"],
            landmarks,
        )

    decoder = WarpDecoder(use_background=False)
    optimizer = torch.optim.AdamW(decoder.parameters(), 0.003, (0.9, 0.99), fused=True)
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: compute_lr_multiplier(step, step_count)
    )
    for _ in trange(step_count, desc="Warp decoder"):
        candidate_rows = rng.choice(rows_by_person, _BATCH_SIZE)
        warps = augment.sample_warps(torch.empty(_BATCH_SIZE), 8, 0.06, 0.02, mirror=False)
        (source, source_yaw, source_landmarks), (target, target_yaw, target_landmarks) = (
            load_views(rng.permuted(candidate_rows, axis=1)[:, 0], warps) for _ in range(2)
        )
        # With noise, since in prediction the source's yaw is an estimate.
        noisy_yaw = source_yaw + 3 * torch.randn(_BATCH_SIZE)
        output = decoder.compute_layers(source, noisy_yaw, target_yaw)
        loss = output.compute_loss(target) + 15 * compute_landmark_loss(
            output.grid, source_landmarks, target_landmarks, target_yaw
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
    return decoder.eval()
