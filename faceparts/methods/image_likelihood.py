"""The diagonal Gaussian on generated images (MVP, Sec. 2), which MVP and its baselines share."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparts.geometry import VIEWS, get_view_index
from faceparts.nn.filters import resize_by_averaging

_MAX_COLOUR_OUTPUT_SIZE = 16
_MOMENTUM = 0.02
_VARIANCE_FLOOR = 0.02


class GaussianImageLikelihood(nn.Module):
    """p(y | h^id, h^v), whose variance is each pixel's running variance over one view's targets.

    The background varies widely and no input predicts it, so it gets little weight.

    Attributes:
        mean: [V, pixels] the running mean of each view's targets.
        variance: [V, pixels] their running variance.
    """

    mean: Tensor
    variance: Tensor

    def __init__(self, pixel_count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(len(VIEWS), pixel_count))
        self.register_buffer("variance", torch.ones(len(VIEWS), pixel_count))

    def compute_nll(self, outputs: Tensor, target: Tensor, yaw: Tensor) -> Tensor:
        """Returns the [B, S] negative log-likelihood, without its log sigma term.

        Args:
            outputs: [B, S, pixels] generated images.
            target: [B, pixels] from `prepare_target`.
            yaw: The targets' [B] yaws, in degrees.
        """
        precision = 0.5 / (self.variance[get_view_index(yaw)] + _VARIANCE_FLOOR)
        errors = outputs.to(target.dtype, copy=True).sub_(target[:, None])  # one allocation
        return errors.square_().mul_(precision[:, None]).sum(-1)

    def update(self, target: Tensor, yaw: Tensor) -> None:
        """Updates the running statistics with a training batch's [B, pixels] targets."""
        update_running_mean(self.mean, target, yaw)
        update_running_mean(self.variance, (target - self.mean[get_view_index(yaw)]).square(), yaw)


def get_output_size(settings: Any) -> int:
    """Returns the side of a dense decoder's output, in pixels.

    A dense layer generates no fine detail, and in colour it would need millions of parameters.
    """
    size: int = settings.image_size
    return min(size, _MAX_COLOUR_OUTPUT_SIZE) if settings.colour else size


def prepare_target(images: Tensor, size: int) -> Tensor:
    """Returns [B, C, H, W] images as [B, pixels], standardized and at the side `size`."""
    return _standardize_by_centre(resize_by_averaging(images, size)).flatten(1).clamp(-4, 4)


def _standardize_by_centre(images: Tensor) -> Tensor:
    """Uses the statistics of the central crop, so that the background does not affect them."""
    margin = images.shape[-1] // 4
    centre = images[..., margin:-margin, margin:-margin]
    variance, mean = torch.var_mean(centre, (1, 2, 3), keepdim=True)
    return (images - mean) * (variance + 1e-4).rsqrt()


def update_running_mean(means: Tensor, values: Tensor, yaw: Tensor) -> None:
    """Moves each view's row of the [V, D] `means`, in place, towards that view's [B, D] `values`."""
    membership = functional.one_hot(get_view_index(yaw), len(VIEWS)).to(means)
    counts = membership.sum(0)[:, None]
    means += _MOMENTUM * (membership.T @ values.to(means) - counts * means) / counts.clamp(min=1)
