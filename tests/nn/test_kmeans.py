import torch

from faceparts.nn import kmeans


def test_kmeans_finds_clusters_keeps_their_indices_and_ignores_zero_weights():
    torch.manual_seed(0)
    labels = torch.arange(30) % 3
    outlier = torch.full((1, 3), 500.0)
    points = torch.cat([5 * torch.eye(3)[labels] + 0.1 * torch.randn(30, 3), outlier])
    weights = torch.cat([torch.ones(30), torch.zeros(1)])

    assignment = kmeans.cluster_points(points, weights, 3)
    assert torch.equal(assignment[:30] @ assignment[:30].T, (labels[:, None] == labels).float())

    perturbed = assignment.clone()
    perturbed[:4] = perturbed[:4].roll(1, 1)
    assert torch.equal(
        kmeans.refine_assignment(points, weights, perturbed, 2)[:30], assignment[:30]
    )
