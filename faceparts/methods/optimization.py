"""The optimizer and the learning-rate schedule that the methods share."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn

from faceparts.nn.muon import MuonAdamW, is_matrix

_WARM_UP_FRACTION, _DECAY_FRACTION = 0.04, 0.6  # of all steps


def compute_lr_multiplier(step: int, total_steps: int) -> float:
    """Returns the fraction of the peak learning rate: a warm-up, a plateau, then a linear decay."""
    progress = (step + 0.5) / total_steps
    return max(min(progress / _WARM_UP_FRACTION, 1, (1 - progress) / _DECAY_FRACTION), 0)


def build_optimizer_config(
    groups: list[dict[str, Any]],
    parameters: Iterable[nn.Parameter],
    lr_multiplier: Callable[[int], float],
    muon: bool,
    fused: bool,
) -> dict[str, Any]:
    """Builds AdamW with a per-step schedule, in the form that `configure_optimizers` returns.

    Args:
        groups: torch's parameter groups.
        parameters: All of the module's. Trainable ones that no group lists, such as a subclass's,
            join the first group.
        lr_multiplier: Maps a step to the fraction of each group's peak learning rate.
        muon: Whether Muon updates the first group's weight matrices.
        fused: Whether to use AdamW's fused kernel.
    """
    groups = [group | {"params": list(group["params"])} for group in groups]
    listed = {parameter for group in groups for parameter in group["params"]}
    groups[0]["params"] += [p for p in parameters if p.requires_grad and p not in listed]
    if muon:
        first = groups[0]["params"]
        groups.append(groups[0] | {"params": list(filter(is_matrix, first)), "muon": True})
        groups[0]["params"] = [parameter for parameter in first if not is_matrix(parameter)]
    optimizer_class = MuonAdamW if muon else torch.optim.AdamW
    optimizer = optimizer_class(groups, betas=(0.9, 0.99), weight_decay=0, fused=fused)
    # A lambda, because LambdaLR would store the attributes of any other callable.
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: lr_multiplier(step))
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}
