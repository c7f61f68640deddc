"""The training loop that the locator and the generator share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from tqdm import trange

from faceparts.methods.optimization import compute_lr_multiplier


def minimize_loss(
    network: nn.Module, compute_loss: Callable[[float], Tensor], step_count: int
) -> None:
    """Trains `network` with AdamW, and leaves it in eval mode.

    Args:
        network: The layers to train.
        compute_loss: Samples a batch and returns its loss, given the fraction of the steps done.
        step_count: The number of steps.
    """
    optimizer = torch.optim.AdamW(network.parameters(), 0.004, (0.9, 0.99), weight_decay=0.05)
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: compute_lr_multiplier(step, step_count)
    )
    network.train()
    for step in trange(step_count, desc=type(network).__name__):
        loss = compute_loss(step / step_count)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
    network.eval()
