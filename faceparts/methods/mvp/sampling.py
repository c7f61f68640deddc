"""Monte Carlo EM (Sec. 2.1): the E-step samples view codes, and Eq. 5 or Eq. 6 gives the loss.

Both are estimates of the lower bound in Eq. 3. `module.py:loss_terms` calls them.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from faceparts.methods.mvp.network import MultiViewPerceptron
from faceparts.methods.mvp.view_likelihood import TrainedViews

CANDIDATE_COUNT = 128  # the codes that Sec. 2.2 searches


class UniformSampler(nn.Module):
    """Draws view codes from the prior, h^v ~ U(0, 1).

    Args:
        view_units: D, the size of a code.
        sample_count: S, the number of codes for each training pair.

    Attributes:
        fixed_codes: [N, D] samples for use outside training, so that results are deterministic.
    """

    fixed_codes: Tensor

    def __init__(self, view_units: int, sample_count: int) -> None:
        super().__init__()
        self.sample_count = sample_count
        shape = max(CANDIDATE_COUNT, sample_count), view_units
        generator = torch.Generator().manual_seed(0)
        self.register_buffer("fixed_codes", torch.rand(shape, generator=generator))

    def sample(self, yaw: Tensor, trained_views: TrainedViews) -> Tensor:
        """Returns [B, S, D] codes for targets at the [B] yaws, which the prior ignores."""
        codes = self.fixed_codes[: self.sample_count].expand(len(yaw), -1, -1)
        return torch.rand_like(codes) if self.training else codes

    def update(self, yaw: Tensor, best_codes: Tensor) -> None:
        """Receives each training pair's [B, D] best code. The prior does not adapt to them."""


class SampledLoss(NamedTuple):
    """The two terms of Eq. 5 or Eq. 6, negated and averaged over the batch."""

    image_nll: Tensor
    view_nll: Tensor
    best_codes: Tensor  # [B, D] each pair's code of the largest weight
    importance_weights: Tensor  # [B, S] w_s of Eq. 4, normalized to sum to 1


def compute_nll(
    network: MultiViewPerceptron, h2: Tensor, codes: Tensor, target: Tensor, yaw: Tensor
) -> tuple[Tensor, Tensor]:
    """Evaluates the two factors of Eq. 2 for each code.

    Args:
        network: The model.
        h2: The inputs' [B, identity_units] features.
        codes: [B, S, D] view codes.
        target: The [B, pixels] target images, from `prepare_target`.
        yaw: The targets' [B] yaws, in degrees.

    Returns:
        -log p(y | h^id, h^v) and -log p(v | y, h^v), each of shape [B, S].
    """
    output = network.decoder(h2, codes)
    return (
        network.image_likelihood.compute_nll(output.image, target, yaw),
        network.view_likelihood.compute_nll(output.view, yaw, network.trained_views),
    )


def compute_weighted_loss(
    network: MultiViewPerceptron, h2: Tensor, codes: Tensor, target: Tensor, yaw: Tensor
) -> SampledLoss:
    """Eq. 5: every code has a gradient, scaled by its weight. The arguments are `compute_nll`'s."""
    image_nll, view_nll = compute_nll(network, h2, codes, target, yaw)
    weights, best_codes = _weigh_codes(codes, image_nll + view_nll)
    image_nll, view_nll = (weights * image_nll).sum(1), (weights * view_nll).sum(1)
    return SampledLoss(image_nll.mean(), view_nll.mean(), best_codes, weights)


def compute_best_code_loss(
    network: MultiViewPerceptron, h2: Tensor, codes: Tensor, target: Tensor, yaw: Tensor
) -> SampledLoss:
    """Eq. 6: only the code of the largest weight has a gradient, with that weight w_s taken as 1.

    The arguments are `compute_nll`'s.
    """
    with torch.no_grad():
        image_nll, view_nll = compute_nll(network, h2, codes, target, yaw)
    torch.clear_autocast_cache()  # it would reuse the parameters that it cast with no gradient
    weights, best_codes = _weigh_codes(codes, image_nll + view_nll)
    image_nll, view_nll = compute_nll(network, h2, best_codes[:, None], target, yaw)
    return SampledLoss(image_nll.mean(), view_nll.mean(), best_codes, weights)


def _weigh_codes(codes: Tensor, nll: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the [B, S] importance weights of Eq. 4, and the [B, D] codes of the largest ones."""
    weights = (-nll).detach().softmax(1)
    return weights, codes[torch.arange(len(codes), device=codes.device), weights.argmax(1)]
