"""Trains the detector's three networks on the same stream of collages."""

import math
import random
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from tqdm import trange

from faceparts.detection.network import Detector
from faceparts.nn.muon import MuonAdamW, is_matrix
from tools.detector import losses
from tools.detector.canvas import SCENE_SIZE
from tools.detector.collage import CollageGenerator
from tools.detector.losses import Batch

Scene = tuple[np.ndarray, np.ndarray]  # [S, S, 3] uint8 pixels, and [N, 5] boxes

_NEW_SCENE_COUNT, _REUSED_SCENE_COUNT = 4, 4  # per step; compositing costs as much as training
_PADDING_BOX = torch.tensor([[-1e3, -1e3, 1, 1, 0]])  # pads all scenes to the same box count
_LEARNING_RATE, _REFINEMENT_LEARNING_RATE = 2e-3, 1.2e-3


def run_training(detector: Detector, generator: CollageGenerator, steps: int) -> Iterator[int]:
    """Trains `detector` in place, and yields the number of completed steps after each one."""
    search_optimizer = _build_optimizer(nn.ModuleList([detector.proposer, detector.orienter]))
    refinement_optimizer = _build_optimizer(detector.checker)
    replay_buffer: deque[Tensor] = deque(maxlen=8192)
    recent_losses: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=200))
    batches = iterate_batches(generator)
    detector.train()
    for step in (progress := trange(steps, desc="Training the detector", mininterval=60)):
        batch = next(batches)
        step_losses, proposals = losses.compute_proposal_losses(detector.proposer, batch)
        orientation_losses, candidates = losses.compute_orientation_losses(
            detector.orienter, batch, proposals
        )
        step_losses |= orientation_losses
        _take_step(search_optimizer, step_losses, _LEARNING_RATE, step, steps)
        refinement_losses = losses.compute_refinement_losses(
            detector.checker, batch, candidates, replay_buffer
        )
        _take_step(refinement_optimizer, refinement_losses, _REFINEMENT_LEARNING_RATE, step, steps)
        step_losses |= refinement_losses
        for name, loss in step_losses.items():
            recent_losses[name].append(loss.item())
        progress.set_postfix({k: sum(v) / len(v) for k, v in recent_losses.items()}, refresh=False)
        yield step + 1
    detector.eval()


def _build_optimizer(module: nn.Module) -> MuonAdamW:
    matrices = [weight for weight in module.parameters() if is_matrix(weight)]
    others = [weight for weight in module.parameters() if not is_matrix(weight)]
    groups: list[dict[str, Any]] = [
        {"params": matrices, "muon": True, "weight_decay": 0.05},
        {"params": others},
    ]
    return MuonAdamW(groups, weight_decay=0, fused=True)


def _take_step(
    optimizer: MuonAdamW, step_losses: losses.Losses, peak_rate: float, step: int, steps: int
) -> None:
    """Minimizes the sum of the losses, with a short warm-up and a linear decay to zero."""
    for group in optimizer.param_groups:
        group["lr"] = peak_rate * min((step + 1) / (0.02 * steps), 1 - step / steps)
    optimizer.zero_grad()
    torch.stack(list(step_losses.values())).sum().backward()
    optimizer.step()


def iterate_batches(generator: CollageGenerator) -> Iterator[Batch]:
    """Yields batches of new scenes, and of earlier ones that are mirrored or rotated."""
    history: deque[Scene] = deque(maxlen=2048)
    rng = generator.random
    while True:
        scenes = [generator() for _ in range(_NEW_SCENE_COUNT)]
        history.extend(scenes)
        scenes += [transform_scene(rng.choice(history), rng) for _ in range(_REUSED_SCENE_COUNT)]
        images, boxes = zip(*scenes, strict=True)
        box_count = max(map(len, boxes)) + 1
        padded = [
            torch.cat([torch.from_numpy(b), _PADDING_BOX.expand(box_count - len(b), 5)])
            for b in boxes
        ]
        pixels = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)
        yield Batch(pixels.float().div_(255), torch.stack(padded))


def transform_scene(scene: Scene, rng: random.Random) -> Scene:
    """Mirrors a scene, and with probability 1/2 rotates it by a multiple of 90 degrees."""
    image, boxes = (
        Image.fromarray(scene[0]).transpose(Image.Transpose.FLIP_LEFT_RIGHT),
        scene[1].copy(),
    )
    boxes[:, 0], boxes[:, 4] = SCENE_SIZE - boxes[:, 0], -boxes[:, 4]
    for _ in range(rng.choice([0, 0, 0, 1, 2, 3])):
        image = image.transpose(Image.Transpose.ROTATE_270)  # a quarter turn clockwise
        boxes[:, :2] = np.column_stack([SCENE_SIZE - boxes[:, 1], boxes[:, 0]])
        boxes[:, 4] += math.pi / 2
    return np.asarray(image), boxes
