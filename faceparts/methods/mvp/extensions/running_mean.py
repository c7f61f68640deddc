"""Tracks the running mean of each view's best codes, to sample near it and to decode without search."""

import torch
from torch import Tensor

from faceparts.geometry import VIEW_STEP, VIEWS
from faceparts.methods.image_likelihood import update_running_mean
from faceparts.methods.mvp.network import MultiViewPerceptron
from faceparts.methods.mvp.sampling import UniformSampler
from faceparts.methods.mvp.view_likelihood import TrainedViews

_SAMPLING_RADIUS = 0.15  # a sample's largest distance from the mean, in each unit


class MeanTrackingSampler(UniformSampler):
    """Samples the prior as the paper does, and records the [V, D] `mean_codes` of the views."""

    mean_codes: Tensor

    def __init__(self, view_units: int, sample_count: int) -> None:
        super().__init__(view_units, sample_count)
        # A smooth curve through the unit cube, so that neighbouring views start with similar codes.
        frequencies, phases = torch.linspace(0.3, 1.2, view_units), torch.arange(view_units) * 2.4
        angles = torch.deg2rad(VIEWS)[:, None] * 2 * frequencies + phases
        self.register_buffer("mean_codes", 0.5 + 0.35 * torch.sin(angles))

    @torch.no_grad()
    def update(self, yaw: Tensor, best_codes: Tensor) -> None:
        update_running_mean(self.mean_codes, best_codes, yaw)

    def interpolate_mean(self, yaw: Tensor, trained_views: TrainedViews) -> Tensor:
        """Returns [B, D] codes for [B] yaws: linear between trained views, constant beyond them."""
        views = torch.arange(-90, 91, VIEW_STEP, device=yaw.device)
        weights = (1 - (yaw.clamp(-90, 90)[:, None] - views).abs() / VIEW_STEP).clamp(min=0)
        return weights @ (trained_views.interpolation @ self.mean_codes)


class RunningMeanSampler(MeanTrackingSampler):
    """Samples near the target view's mean code, so that a few samples are enough."""

    def sample(self, yaw: Tensor, trained_views: TrainedViews) -> Tensor:
        offsets = _SAMPLING_RADIUS * (2 * super().sample(yaw, trained_views) - 1)
        return (self.interpolate_mean(yaw, trained_views)[:, None] + offsets).clamp(0, 1)


def select_mean_codes(network: MultiViewPerceptron, h2: Tensor, yaws: Tensor) -> Tensor:
    """A `CodeSelector` that returns each yaw's mean code, whatever the identity."""
    sampler = network.code_sampler
    assert isinstance(sampler, MeanTrackingSampler)
    return sampler.interpolate_mean(yaws.flatten(), network.trained_views).unflatten(0, yaws.shape)
