"""p(v | y, h^v): a softmax over discrete views (Eq. 2), or a Gaussian on a continuous one (Eq. 7)."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from faceparts.geometry import VIEWS, get_view_index

YAW_UNIT = 45.0  # degrees per unit of a linear output
_SEARCH_STEP = 3.0  # degrees between the yaws that Sec. 2.3 tries; it divides VIEW_STEP


class TrainedViews(nn.Module):
    """Records which of the V `VIEWS` occur among the training targets.

    Attributes:
        mask: [V] true for those views.
        interpolation: [V, V] expresses each view as a linear mixture of its trained neighbours.
    """

    mask: Tensor
    interpolation: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mask", torch.ones(len(VIEWS), dtype=torch.bool))
        self.register_buffer("interpolation", torch.eye(len(VIEWS)))

    @property
    def yaws(self) -> Tensor:
        """The trained views, in degrees."""
        return VIEWS.to(self.mask.device)[self.mask]

    def set_yaws(self, yaws: list[float]) -> None:
        """Marks the views nearest to `yaws`, in degrees, as the only trained ones."""
        indices = get_view_index(torch.tensor(yaws)).unique()
        self.mask.fill_(False).index_fill_(0, indices.to(self.mask.device), True)
        one_hot_columns = np.eye(len(VIEWS))[indices.numpy()].T
        columns = [np.interp(range(len(VIEWS)), indices.numpy(), c) for c in one_hot_columns]
        self.interpolation.copy_(torch.from_numpy(np.stack(columns, 1)))


class ViewLikelihood(ABC):
    """A distribution of the view, given the decoder's view output of width `output_count`."""

    output_count: int

    @abstractmethod
    def compute_nll(self, view: Tensor, yaw: Tensor, trained_views: TrainedViews) -> Tensor:
        """Returns the [B, S] -log p(v | y, h^v), up to a constant.

        Args:
            view: The decoder's [B, S, output_count] view output.
            yaw: The [B] true yaws, in degrees.
            trained_views: The views that the model can generate.
        """

    @abstractmethod
    def list_candidate_yaws(self, trained_yaws: Tensor) -> Tensor:
        """Returns the yaws that Sec. 2.3 compares an input with. They include `trained_yaws`."""


class DiscreteViewLikelihood(ViewLikelihood):
    """A softmax over the trained views (Sec. 2)."""

    output_count = len(VIEWS)

    def compute_nll(self, view: Tensor, yaw: Tensor, trained_views: TrainedViews) -> Tensor:
        # Transposed to [B, V, S], since a CPU's softmax is slow on rows of 13 numbers.
        logits = view.float().masked_fill(~trained_views.mask, -1e4).mT.contiguous()
        target = trained_views.interpolation[get_view_index(yaw)]
        return -(logits.log_softmax(1) * target[..., None]).sum(1)

    def list_candidate_yaws(self, trained_yaws: Tensor) -> Tensor:
        return trained_yaws


class ContinuousViewLikelihood(ViewLikelihood):
    """A Gaussian on the yaw, with a standard deviation of `sigma` degrees (Eq. 7)."""

    output_count = 1

    def __init__(self, sigma: float) -> None:
        self.sigma = sigma

    def compute_nll(self, view: Tensor, yaw: Tensor, trained_views: TrainedViews) -> Tensor:
        error = YAW_UNIT * view[..., 0].float() - yaw[:, None]
        return error.square() / (2 * self.sigma**2)

    def list_candidate_yaws(self, trained_yaws: Tensor) -> Tensor:
        first, last = float(trained_yaws[0]), float(trained_yaws[-1])
        return torch.arange(first, last + 1, _SEARCH_STEP).to(trained_yaws)
