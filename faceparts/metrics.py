"""NCD and NME (HP-Capsule, Eq. 14 and 15): as functions and as torchmetrics classes."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from faceparts.geometry import extract_five_points
from faceparts.types import compute_centroids


def ncd(maps: Tensor) -> Tensor:
    """Computes the normalized concentration distance of each face (Eq. 14).

    This is a part's mean distance from its centroid, averaged over the face's non-empty parts.

    Args:
        maps: [B, M, H, W] masks or soft maps.

    Returns:
        [B], in pixels. A face with no parts gives NaN.

    >>> ncd(torch.tensor([[[[1, 0, 0, 0, 1]]]]))
    tensor([2.])
    """
    if maps.ndim != 4:
        raise ValueError(f"maps must be [B, M, H, W], not {list(maps.shape)}")
    maps = maps if maps.is_floating_point() else maps.float()
    x, y = compute_centroids(maps)[..., None, None].unbind(2)
    ys, xs = (torch.arange(n, device=maps.device) for n in maps.shape[2:])
    distance = torch.hypot(xs - x, ys[:, None] - y)
    return ((distance * maps).sum((2, 3)) / maps.sum((2, 3))).nanmean(1)


def nme(predicted: Tensor, truth: Tensor, distance: Tensor | None = None) -> Tensor:
    """Computes the normalized mean error of each face's landmarks (Eq. 15).

    Args:
        predicted: [B, N, 2] landmarks.
        truth: [B, N, 2] ground-truth landmarks, in the same units. A hidden one is NaN, and is
            excluded from the mean.
        distance: [B] normalizing distances. The default is the inter-ocular distance of `truth`,
            which must then have 5 or 68 landmarks.

    Returns:
        [B], in percent of `distance`.

    >>> truth = torch.tensor([[[0.0, 0], [10, 0], [5, 5], [2, 9], [8, 9]]])
    >>> nme(truth + torch.tensor([3, 4]), truth)
    tensor([50.])
    """
    if predicted.shape != truth.shape or truth.ndim != 3 or truth.shape[2] != 2:
        shapes = f"{list(predicted.shape)} and {list(truth.shape)}"
        raise ValueError(f"predicted and truth must both be [B, N, 2], not {shapes}")
    truth = truth if truth.is_floating_point() else truth.float()
    if distance is None:
        if truth.shape[1] not in (5, 68):
            raise ValueError(
                f"distance is required for {truth.shape[1]} landmarks; only 5 or 68 define it"
            )
        eyes = extract_five_points(truth)
        distance = (eyes[:, 0] - eyes[:, 1]).norm(dim=-1)
    is_visible = truth.isfinite().all(2)
    offsets = torch.where(is_visible[..., None], predicted - truth, 0)
    error: Tensor = offsets.norm(dim=-1).sum(1) / is_visible.sum(1)
    return 100 * error / distance


class _MeanOverFaces(Metric):
    higher_is_better = False
    full_state_update = False
    total: Tensor
    face_count: Tensor

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.add_state("total", torch.tensor(0.0), dist_reduce_fx="sum")
        self.add_state("face_count", torch.tensor(0), dist_reduce_fx="sum")

    def _accumulate(self, values: Tensor) -> None:
        self.total = self.total + values.sum()
        self.face_count = self.face_count + len(values)

    def compute(self) -> Tensor:
        return self.total / self.face_count


class NCD(_MeanOverFaces):
    """The mean of `ncd` over the faces that have any part."""

    def update(self, maps: Tensor) -> None:
        self._accumulate(ncd(maps)[maps.flatten(1).any(1)])


class NME(_MeanOverFaces):
    """The mean of `nme` over the faces that have a visible landmark."""

    def update(self, predicted: Tensor, truth: Tensor, distance: Tensor | None = None) -> None:
        self._accumulate(nme(predicted, truth, distance)[truth.isfinite().all(2).any(1)])
