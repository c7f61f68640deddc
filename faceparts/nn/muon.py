"""Muon (Jordan et al., 2024): updates each weight matrix by its orthogonalized momentum.

The implementations in torch and timm always compute in bf16, which most CPUs only emulate. torch's
also accepts neither convolutions nor biases, and timm's has no fused Adam for the other parameters.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from faceparts.nn.precision import has_fast_bf16
from faceparts.nn.replay import GraphReplay

_MIN_DIMENSION = 16  # a matrix of lower rank gains nothing from orthogonalization
_MIN_BF16_ROWS = 64  # with fewer rows, the overhead of a bf16 product exceeds its saving
_NEWTON_SCHULZ_COEFFICIENTS, _ITERATION_COUNT = (3.4445, -4.775, 2.0315), 5
_UPDATE_RMS = 0.2  # of Adam's update at a learning rate of 1, so that one rate suits both


def is_matrix(weight: Tensor) -> bool:
    """Returns whether `weight` is a linear or convolutional weight that is large enough for Muon."""
    return weight.dim() in (2, 4) and min(len(weight), weight[0].numel()) >= _MIN_DIMENSION


def orthogonalize(matrix: Tensor) -> Tensor:
    """Returns `matrix` with its singular values near 1, by Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    if len(matrix) >= _MIN_BF16_ROWS and has_fast_bf16(matrix.device):
        matrix = matrix.bfloat16()
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(_ITERATION_COUNT):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=linear)
    return matrix


class MuonAdamW(torch.optim.AdamW):
    """Muon for the groups that have `muon=True`, and AdamW for the others."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        groups, loss = self.param_groups, None
        if closure:
            with torch.enable_grad():
                loss = closure()
        self.param_groups = [group for group in groups if not group.get("muon")]
        try:
            super().step()
        finally:
            self.param_groups = groups
        for index, group in enumerate(groups):
            if group.get("muon"):
                self._update_group(group, self._replays[index])
        return loss

    @cached_property
    def _replays(self) -> defaultdict[int, GraphReplay[list[Tensor]]]:
        return defaultdict(GraphReplay)

    @torch.no_grad()
    def _update_group(self, group: dict[str, Any], replay: GraphReplay[list[Tensor]]) -> None:
        if not (weights := [weight for weight in group["params"] if weight.grad is not None]):
            return
        for weight in weights:
            if not (state := self.state[weight]):  # AdamW loads no state without a `step`
                state.update(step=weight.new_zeros(()), momentum=torch.zeros_like(weight))
        momenta = [self.state[weight]["momentum"] for weight in weights]
        beta, learning_rate = group["betas"][0], group["lr"]
        updates = replay(
            lambda *gradients: list(map(partial(_compute_update, beta), momenta, gradients)),
            [weight.grad for weight in weights],
            cache_key=(beta, [momentum.data_ptr() for momentum in momenta]),
        )
        if group["weight_decay"]:
            torch._foreach_mul_(weights, 1 - learning_rate * group["weight_decay"])
        torch._foreach_sub_(weights, updates, alpha=learning_rate)


def _compute_update(beta: float, momentum: Tensor, gradient: Tensor) -> Tensor:
    """Updates `momentum` in place, and returns the update at a learning rate of 1, in the weight's
    memory layout."""
    update = gradient.lerp(momentum.lerp_(gradient, 1 - beta), beta)  # Nesterov momentum
    channels_last = update.movedim(1, -1)  # channels last, which is the convolutions' memory format
    orthogonal = orthogonalize(channels_last.flatten(1))
    channels_last.copy_(orthogonal.reshape(channels_last.shape))
    return update.mul_(_UPDATE_RMS * max(orthogonal.shape) ** 0.5)
