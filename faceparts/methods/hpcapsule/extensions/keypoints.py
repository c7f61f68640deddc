"""Keypoints, each a weighted mean of nearby subparts' positions, fitted with no labels."""

import torch
from torch import Tensor, nn

from faceparts.nn import kmeans

# Lengths are in the crop's frame, which is 2 wide.
_INITIAL_SIGMA = 0.15
_MIN_DISTANCE = 0.12  # two keypoints that coincide would only encode their subparts' difference
_LOCALITY_WEIGHT, _SEPARATION_WEIGHT = 5.0, 30.0
_TEMPLATE_OFFSETS = 0.4 * torch.tensor([[1.0, 0], [-1, 0], [0, 1], [0, -1]])
_STEP_COUNT = 80


class KeypointHead(nn.Module):
    """Maps [B, K, 2] subpart positions to [B, P, 2] keypoints."""

    weights: Tensor  # [P, K]; each row sums to 1

    def __init__(self, subpart_count: int, point_count: int) -> None:
        super().__init__()
        self.register_buffer("weights", torch.full((point_count, subpart_count), 1 / subpart_count))

    def forward(self, positions: Tensor) -> Tensor:
        return self.weights @ positions

    @property
    def is_fitted(self) -> bool:
        """Whether the weights differ from the uniform ones that they start as."""
        return bool((self.weights != self.weights[0, 0]).any())

    @torch.enable_grad()
    def fit(self, positions: Tensor, pose: Tensor, subpart_weights: Tensor) -> None:
        """Tunes the keypoints so that a linear map of them best predicts the subparts' poses.

        They start as K-means clusters of subparts that move together.

        Args:
            positions: [N, K, 2] on training faces.
            pose: [N, K, 2, 3] on the same faces.
            subpart_weights: [K] how much each subpart's pose counts.
        """
        positions, pose, subpart_weights = (
            x.detach().float().cpu() for x in (positions, pose, subpart_weights)
        )
        extents = positions[:, :, None] + _TEMPLATE_OFFSETS @ pose[..., :2].mT
        targets = _centre_and_flatten(extents * subpart_weights.sqrt()[:, None, None])
        means = positions.mean(0)
        centres = kmeans.cluster_trajectories(positions, len(self.weights)) @ means
        logits = -kmeans.compute_squared_distances(centres, means) / (2 * _INITIAL_SIGMA**2)
        optimizer = torch.optim.Adam([logits.requires_grad_()], 0.2)
        for _ in range(_STEP_COUNT):
            weights = logits.softmax(1)
            centres = weights @ means
            variance = (weights * kmeans.compute_squared_distances(centres, means)).sum(1).mean()
            overlap = (_MIN_DISTANCE - torch.pdist(centres)).relu().square().sum()
            error = _compute_ridge_error(_centre_and_flatten(weights @ positions), targets)
            optimizer.zero_grad()
            (error.log() + _LOCALITY_WEIGHT * variance + _SEPARATION_WEIGHT * overlap).backward()
            optimizer.step()
        self.weights.copy_(logits.detach().softmax(1))


def _centre_and_flatten(values: Tensor) -> Tensor:
    return (values - values.mean(0)).flatten(1)


def _compute_ridge_error(inputs: Tensor, targets: Tensor) -> Tensor:
    """Returns the mean squared residual of a ridge regression."""
    ridge = 1e-5 * len(inputs) * torch.eye(inputs.shape[1])
    solution: Tensor = torch.linalg.solve_ex(inputs.T @ inputs + ridge, inputs.T @ targets).result
    return (inputs @ solution - targets).square().mean() + 1e-12
