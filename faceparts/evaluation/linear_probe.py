"""NME_L's regression from predicted positions to landmarks: least squares with a bias."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from faceparts.types import Parts, compute_centroids

MIN_SAMPLE_COUNT = 20
_MIN_VISIBLE_PER_POSITION = 3  # a position has two unknowns


def get_min_sample_count(positions: Tensor) -> int:
    """Returns how many faces a probe on [N, P, 2] positions needs.

    With about as many faces as unknowns, least squares fits noise.
    """
    return max(MIN_SAMPLE_COUNT, 4 * positions.shape[1])


def get_probe_positions(parts: Parts) -> Tensor:
    """Returns a stored probe's [B, P, 2] input: the keypoints, or else the soft centroids."""
    return compute_centroids(parts.maps) if parts.points is None else parts.points


class LinearProbe(NamedTuple):
    """Maps [N, P, 2] positions to [N, L, 2] landmarks, both in pixels.

    Attributes:
        mean: [2P] the mean training position, which replaces a missing one (NaN).
        weights: [2P + 1, 2L], with the bias in the last row.
    """

    mean: Tensor
    weights: Tensor

    @classmethod
    def fit(cls, positions: Tensor, landmarks: Tensor, noise: float = 0.0) -> "LinearProbe":
        """Fits the probe.

        Args:
            positions: [N, P, 2].
            landmarks: [N, L, 2]; NaN if hidden. Each is fitted on the faces that show it. If those
                are too few, it is predicted as their mean, and if there are none, as NaN.
            noise: The assumed standard deviation of the positions, in pixels. Above 0, the fit is
                a ridge regression.
        """
        mean = positions.flatten(1).double().nanmean(0)
        design_matrix, landmarks = _build_design_matrix(positions, mean), landmarks.double()
        if landmarks.isfinite().all():
            return cls(mean, _solve_ridge(design_matrix, landmarks.flatten(1), noise))
        weights = []
        for targets in landmarks.unbind(1):
            is_visible = targets.isfinite().all(1)
            if is_visible.sum() > _MIN_VISIBLE_PER_POSITION * positions.shape[1]:
                weights.append(_solve_ridge(design_matrix[is_visible], targets[is_visible], noise))
            else:
                weights.append(functional.pad(targets.nanmean(0)[None], (0, 0, len(mean), 0)))
        return cls(mean, torch.cat(weights, 1))

    def __call__(self, positions: Tensor) -> Tensor:
        landmarks = _build_design_matrix(positions, self.mean) @ self.weights
        return landmarks.float().view(len(positions), -1, 2)


def _solve_ridge(design_matrix: Tensor, targets: Tensor, noise: float) -> Tensor:
    """The bias, in the last column of `design_matrix`, is not regularized."""
    sample_count, column_count = design_matrix.shape
    ridge = noise * sample_count**0.5 * torch.eye(column_count - 1, column_count).to(design_matrix)
    targets = functional.pad(targets, (0, 0, 0, len(ridge)))
    result = torch.linalg.lstsq(torch.cat([design_matrix, ridge]), targets, driver="gelsd")
    solution: Tensor = result.solution
    return solution


def _build_design_matrix(positions: Tensor, mean: Tensor) -> Tensor:
    return functional.pad((positions.flatten(1) - mean).nan_to_num(), (0, 1), value=1)
