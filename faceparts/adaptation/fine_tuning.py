"""The optimization loop that the class parser and the landmark locator share."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from tqdm import trange

from faceparts.methods.optimization import build_optimizer_config, compute_lr_multiplier

BATCH_SIZE, INFERENCE_BATCH_SIZE = 4, 32


@torch.enable_grad()
def fine_tune(
    network: nn.Module,
    compute_loss: Callable[[], Tensor],
    step_count: int,
    learning_rate: float,
    description: str,
) -> None:
    """Minimizes `compute_loss`, which draws its own batch, over the weights of `network`.

    The network's mode is not changed, so in eval mode its batch norms keep their statistics.
    """
    network.requires_grad_(True)
    config = build_optimizer_config(
        [{"params": network.parameters(), "lr": learning_rate}],
        network.parameters(),
        partial(compute_lr_multiplier, total_steps=step_count),
        muon=True,
        fused=True,
    )
    optimizer, scheduler = config["optimizer"], config["lr_scheduler"]["scheduler"]
    for _ in trange(step_count, desc=description, unit="step", disable=None):
        compute_loss().backward()
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
    network.requires_grad_(False)
