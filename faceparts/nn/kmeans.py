"""Weighted K-means in torch. It solves a batch of problems at once, without leaving the device."""

import torch
from torch import Tensor
from torch.nn import functional


def compute_centres(points: Tensor, weights: Tensor, assignment: Tensor) -> Tensor:
    """Computes each cluster's weighted mean.

    Args:
        points: [..., N, D].
        weights: [..., N].
        assignment: [..., N, M] one-hot cluster memberships.

    Returns:
        Centres of shape [..., M, D].
    """
    # The small floor puts an empty cluster amid the points, where it can regain some.
    memberships = (assignment + 1e-6) * (weights[..., None] + 1e-9)
    return memberships.mT @ points / memberships.sum(-2)[..., None]


def compute_squared_distances(points: Tensor, centres: Tensor) -> Tensor:
    """Returns the [..., N, M] squared distances of [..., N, D] points from [..., M, D] centres."""
    squared_norms = points.square().sum(-1, keepdim=True) + centres.square().sum(-1)[..., None, :]
    return (squared_norms - 2 * points @ centres.mT).clamp(min=0)


def refine_assignment(
    points: Tensor, weights: Tensor, assignment: Tensor, iterations: int
) -> Tensor:
    """Runs Lloyd's iterations from a one-hot [..., N, M] assignment. Clusters keep their indices."""
    for _ in range(iterations):
        centres = compute_centres(points, weights, assignment)
        nearest = compute_squared_distances(points, centres).argmin(-1)
        assignment = functional.one_hot(nearest, assignment.shape[-1]).to(points)
    return assignment


def cluster_points(
    points: Tensor, weights: Tensor, cluster_count: int, restart_count: int = 64
) -> Tensor:
    """Clusters [N, D] points, keeping the best of several initializations drawn by [N] weight.

    Returns:
        A one-hot assignment of shape [N, cluster_count].
    """
    # After training diverges the weights are NaN, and the run raises a clearer error later.
    probabilities = (weights.nan_to_num(0, 0) + 1e-9).expand(restart_count, -1)
    seeds = torch.multinomial(probabilities, cluster_count)
    nearest = compute_squared_distances(points, points[seeds]).argmin(-1)
    initial = functional.one_hot(nearest, cluster_count).to(points)
    assignment = refine_assignment(points, weights, initial, 12)
    distances = compute_squared_distances(points, compute_centres(points, weights, assignment))
    return assignment[((distances * assignment).sum(-1) @ weights).argmin()]


def sort_clusters(positions: Tensor, weights: Tensor, assignment: Tensor) -> Tensor:
    """Puts clusters of [N, 2] positions in reading order, so that labels agree between seeds."""
    x, y = compute_centres(positions, weights, assignment).T
    return assignment[:, (y + 0.3 * x).argsort()]


def cluster_trajectories(positions: Tensor, cluster_count: int) -> Tensor:
    """Clusters N points by their [B, N, 2] positions over B images, with a fixed seed.

    Returns:
        A [cluster_count, N] matrix whose rows average the points of one cluster, in reading order.
        With fewer points than clusters, rows repeat.
    """
    trajectories = positions.transpose(0, 1).flatten(1).cpu()
    weights = torch.ones(len(trajectories))
    with torch.random.fork_rng(devices=[]):
        torch.random.default_generator.manual_seed(0)
        assignment = cluster_points(trajectories, weights, min(cluster_count, len(trajectories)))
    assignment = sort_clusters(positions.mean(0).cpu(), weights, assignment)
    rows = assignment.T[torch.arange(cluster_count) % assignment.shape[1]] + 1e-9
    return (rows / rows.sum(1, keepdim=True)).to(positions)
