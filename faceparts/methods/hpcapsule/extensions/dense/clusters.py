"""The dense subparts: spherical K-means clusters of the ViT's embeddings, nested in the classes."""

import torch
from torch import Tensor
from torch.nn import functional

from faceparts.methods.hpcapsule.extensions.dense.maps import flatten_pixels, sample_indices
from faceparts.methods.hpcapsule.extensions.dense.student import CLUSTER_COUNTS

_SAMPLES_PER_CLUSTER, _ITERATION_COUNT = 300, 20
_TEMPERATURE = 0.03


def fit_centroids(embeddings: Tensor, class_maps: Tensor) -> Tensor:
    """Returns [C, E] unit centroids, class by class, of [N, E, h, h] `embeddings`.

    Each class samples its tokens by their weight in the [N, 5, h, h] `class_maps`.
    """
    tokens, centroids = flatten_pixels(embeddings), []
    for weights, count in zip(class_maps.unbind(1), CLUSTER_COUNTS, strict=True):
        indices = sample_indices(weights.square() + 1e-9, _SAMPLES_PER_CLUSTER * count)
        sample = functional.normalize(tokens[indices])
        means = sample[:count]
        for _ in range(_ITERATION_COUNT):
            nearest = (sample @ means.T).max(1).indices
            # The small term keeps the centroid of an empty cluster.
            means = functional.normalize((1e-3 * means).index_add_(0, nearest, sample))
        centroids.append(means)
    return torch.cat(centroids)


def compute_cluster_targets(embeddings: Tensor, classes: Tensor, centroids: Tensor) -> Tensor:
    """Returns [..., C] probabilities for [..., E] embeddings with [..., 5] class probabilities."""
    counts = torch.tensor(CLUSTER_COUNTS, device=classes.device)
    log_prior = (classes + 1e-3).log().repeat_interleave(counts, -1)
    logits = functional.normalize(embeddings, dim=-1) @ centroids.T / _TEMPERATURE + log_prior
    # The floor prevents denormal numbers, which are slow on a CPU.
    return (logits - logits.amax(-1, keepdim=True)).clamp(min=-30).softmax(-1)
