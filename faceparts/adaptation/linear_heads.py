"""Linear classifiers of pixels on frozen features, fitted to convergence."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_PIXEL_COUNT = 30_000
_LBFGS_ITERATION_COUNT = 40
_CLASS_BALANCE_EXPONENT = -0.25  # of a class's frequency, as its weight
_RIDGE_FRACTION = 0.02  # of the Gram matrix's mean diagonal


def sample_pixels(features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Samples [B, D, h, h] features and [B, S, S] labels at random points, as [N, D] and [N]."""
    grid = 2 * torch.rand(len(features), 1, _PIXEL_COUNT // len(features), 2) - 1
    inputs = functional.grid_sample(features.float(), grid, "bilinear", "border", False)
    targets = functional.grid_sample(labels[:, None].float(), grid, "nearest", "border", False)
    return inputs.movedim(1, 3).flatten(0, 2), targets.flatten().long()


@torch.no_grad()
def fit_logistic_regression(
    layer: nn.Linear, inputs: Tensor, targets: Tensor, penalty: float = 1e-4
) -> None:
    """Sets `layer` to the logistic regression of [N] class indices on [N, D] inputs.

    `penalty` multiplies the squared norm of the weights, for inputs of unit variance.
    """
    mean, std = inputs.mean(0), inputs.std()
    standardized = ((inputs - mean) / std).T.contiguous()
    frequencies = targets.bincount(minlength=layer.out_features) / len(targets)
    class_weights = (frequencies + 1e-3) ** _CLASS_BALANCE_EXPONENT
    weight = torch.zeros_like(layer.weight, requires_grad=True)
    bias = torch.zeros_like(layer.bias, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [weight, bias],
        max_iter=_LBFGS_ITERATION_COUNT,
        history_size=10,
        line_search_fn="strong_wolfe",
    )

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        logits = weight @ standardized + bias[:, None]  # class-major, where softmax is fastest
        loss = functional.cross_entropy(logits[None], targets[None], class_weights)
        loss = loss + penalty * weight.square().sum()
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    layer.weight.copy_(weight / std)
    layer.bias.copy_(bias - weight @ mean / std)


def solve_ridge_regression(inputs: Tensor, targets: Tensor, prior_covariance: Tensor) -> Tensor:
    """Returns the [D, C] weights that map [N, D] inputs to [N, C] targets, with no bias.

    `prior_covariance` is the [D, D] covariance of each column of weights, up to a factor.
    """
    gram = inputs.T @ inputs
    gram += _RIDGE_FRACTION * gram.diag().mean() * prior_covariance.inverse()
    weights: Tensor = torch.linalg.solve(gram, inputs.T @ targets)
    return weights
