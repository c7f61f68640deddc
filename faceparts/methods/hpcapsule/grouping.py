"""How subparts form parts: the TPM's pseudo-labels (Eq. 10), and the part maps (Eq. 9)."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparts.methods.hpcapsule.decoder import TemplateBank, TemplateDecoder, compute_foreground
from faceparts.methods.hpcapsule.encoder import Subparts
from faceparts.nn import kmeans

_MAP_SIZE, _MAP_SAMPLE_SIZE = 16, 64  # the side of MapKMeansGrouping's maps, and their faces


def normalize_maps(maps: Tensor, foreground: Tensor) -> Tensor:
    """Scales [B, M, H, W] maps so that at each pixel they sum to the [B, 1, H, W] foreground."""
    return foreground * maps / (maps.sum(1, keepdim=True) + 1e-12)


class EncodedSample(NamedTuple):
    """The training faces that a grouping is fitted on. The second half mirrors the first.

    Attributes:
        images: [N, 3, S, S], from 0 to 1.
        foreground: [N, S, S], from 0 to 1.
        subparts: What the encoder makes of them.
    """

    images: Tensor
    foreground: Tensor
    subparts: Subparts


class PartGrouping(nn.Module):
    """The interface of a grouping. Subclass it for `--model.grouping`.

    A subclass must define `compute_pseudo_labels`. Its constructor receives those of HPCapsule's
    settings that it names, such as `subparts` and `parts`. Keep what `fit` learns in buffers, so
    that checkpoints store it.
    """

    _normalize: Callable[[Tensor, Tensor], Tensor] = staticmethod(normalize_maps)

    def fit(self, sample: EncodedSample, decoder: TemplateDecoder, reinitialize: bool) -> None:
        """Updates the grouping, with no gradients, before the first step and after each epoch.

        Args:
            sample: The same training faces each time.
            decoder: Whose `bank` gives the subparts' positions and areas.
            reinitialize: True until stage 2 has begun. After that the parts must keep their
                indices, since the TPM has learned them.
        """

    def compute_pseudo_labels(self, subparts: Subparts, bank: TemplateBank) -> Tensor:
        """Returns the TPM's targets in Eq. 10, of shape [B, K, M]. Each subpart's sum to 1."""
        raise NotImplementedError(f"{type(self).__name__} must define compute_pseudo_labels.")

    def compute_mixing_weights(self, subparts: Subparts, relations: Tensor) -> Tensor:
        """Returns Eq. 9's r p, of shape [B, K, M]."""
        return relations * subparts.presence[..., None]

    def render_part_maps(
        self, subparts: Subparts, relations: Tensor, decoder: TemplateDecoder, images: Tensor
    ) -> Tensor:
        """Returns each part's fraction of each pixel, of shape [B, M, S, S]. The rest is background."""
        maps, foreground = self.render_visibility(subparts, relations, decoder, images.shape[-1])
        return self._normalize(maps, foreground)

    def render_visibility(
        self, subparts: Subparts, relations: Tensor, decoder: TemplateDecoder, size: int
    ) -> tuple[Tensor, Tensor]:
        """Returns Eq. 9's V^p, of shape [B, M, size, size], and the [B, 1, size, size] foreground."""
        weights = self.compute_mixing_weights(subparts, relations)
        weights = torch.cat([weights, subparts.presence[..., None]], -1)  # both in one pass
        maps = decoder.render_visibility(subparts.pose, weights, size)
        return maps[:, :-1], compute_foreground(maps[:, -1:])

    def count_cluster_sizes(self) -> list[float]:
        """Returns the usual number of subparts in each cluster, for logging."""
        return []


class KMeansGrouping(PartGrouping):
    """Eq. 10: K-means on where the visibility maps lie in the image.

    The paper clusters the warped maps themselves, offset by their translations. This clusters their
    centroids, weighted by presence times area. The clusters are found over the whole sample, so that
    each keeps its index from image to image, and are then refined within each image.

    Args:
        subpart_count: K.
        cluster_count: The number of clusters.
        normalize: Converts Eq. 9's maps and the foreground to each part's fraction of each pixel.
    """

    assignment: Tensor  # [K, clusters] one-hot

    def __init__(
        self,
        subpart_count: int,
        cluster_count: int,
        normalize: Callable[[Tensor, Tensor], Tensor] = normalize_maps,
    ) -> None:
        super().__init__()
        self._normalize = normalize
        clusters = torch.arange(subpart_count) % cluster_count
        self.register_buffer("assignment", functional.one_hot(clusters).float())

    def fit(self, sample: EncodedSample, decoder: TemplateDecoder, reinitialize: bool) -> None:
        positions = decoder.bank.compute_positions(sample.subparts.pose)
        descriptors, weights = self.describe_subparts(sample.subparts, decoder)
        points = descriptors.transpose(0, 1).flatten(1)  # [K, N D]
        if reinitialize:
            assignment = kmeans.cluster_points(points, weights, self.assignment.shape[1])
            assignment = kmeans.sort_clusters(positions.mean(0), weights, assignment)
        else:
            assignment = kmeans.refine_assignment(points, weights, self.assignment, 3)
        self.assignment.copy_(assignment)

    def describe_subparts(
        self, subparts: Subparts, decoder: TemplateDecoder
    ) -> tuple[Tensor, Tensor]:
        """Returns what `fit` clusters: each subpart's [N, K, D] descriptors, and its [K] weight."""
        positions = decoder.bank.compute_positions(subparts.pose)
        return positions, self.compute_masses(subparts, decoder.bank).mean(0)

    def compute_pseudo_labels(self, subparts: Subparts, bank: TemplateBank) -> Tensor:
        positions, masses = (
            bank.compute_positions(subparts.pose),
            self.compute_masses(subparts, bank),
        )
        return kmeans.refine_assignment(positions, masses, self.assignment, iterations=2)

    def compute_masses(self, subparts: Subparts, bank: TemplateBank) -> Tensor:
        """Returns each subpart's [B, K] weight in K-means: its presence times its visible area."""
        return subparts.presence * bank.compute_areas(subparts.pose)

    def count_cluster_sizes(self) -> list[float]:
        return self.assignment.sum(0).tolist()


class SharedKMeansGrouping(KMeansGrouping):
    """Eq. 10 read as one K-means over all images, so that every face has the same pseudo-labels."""

    def compute_pseudo_labels(self, subparts: Subparts, bank: TemplateBank) -> Tensor:
        return self.assignment.expand(subparts.pose.shape[0], -1, -1)


class MapKMeansGrouping(SharedKMeansGrouping):
    """Eq. 10 to the letter: unweighted K-means on [V + t_x; V + t_y] of each warped map V."""

    def describe_subparts(
        self, subparts: Subparts, decoder: TemplateDecoder
    ) -> tuple[Tensor, Tensor]:
        pose = subparts.pose[:_MAP_SAMPLE_SIZE]
        face_count, subpart_count = pose.shape[:2]
        one_map_each = torch.eye(subpart_count).to(pose).repeat(face_count, 1, 1)
        maps = decoder.render_visibility(pose, one_map_each, _MAP_SIZE).flatten(2)
        shifted_maps = maps[:, :, None] + pose[..., 2:]  # [N, K, 2, pixels]
        return shifted_maps.flatten(2), pose.new_ones(subpart_count)
