"""Gives a baseline what HP-Capsule has at test time: keypoints, and a pass on the aligned face."""

from typing import Any

import torch
from torch import Tensor, nn

from faceparts import ops
from faceparts.nn import affine
from faceparts.ops.sampling import grid_sample
from faceparts.types import POINT_COUNT, Parts, compute_centroids


class AligningSegmenter(nn.Module):
    """A `Segmenter` that runs `compute_part_maps` `settings.looks` times.

    Each pass after the first sees the face aligned, by a similarity, to `mean_centroids`.

    Attributes:
        mean_centroids: [M, 2] the parts' mean centroids on training faces, from -1 to 1. While they
            are all zero, only the first pass counts.
        point_count: The number of keypoints. They are the centroids, if there are `POINT_COUNT` parts.
    """

    settings: Any
    mean_centroids: Tensor

    def __init__(self, part_count: int) -> None:
        super().__init__()
        self.register_buffer("mean_centroids", torch.zeros(part_count, 2))
        self.point_count = POINT_COUNT if part_count == POINT_COUNT else 0

    def compute_part_maps(self, images: Tensor) -> Tensor:
        """Returns [B, M, H, W] soft maps from a single pass."""
        raise NotImplementedError

    def compute_centroids(self, maps: Tensor) -> Tensor:
        """Returns the [B, M, 2] centroids of [B, M, H, W] maps, from -1 to 1."""
        return affine.from_pixels(compute_centroids(maps + 1e-9), maps.shape[-1])

    def segment(self, images: Tensor) -> Parts:
        maps, size = self.compute_part_maps(images), images.shape[-1]
        for _ in range(self.settings.looks - 1):
            alignment = affine.fit_similarity(self.mean_centroids, self.compute_centroids(maps))
            alignment = affine.clamp_similarity(alignment)
            aligned_images = grid_sample(
                images, affine.build_sampling_grid(alignment, size), "border"
            )
            aligned_maps = self.compute_part_maps(aligned_images)
            refined_maps = grid_sample(
                aligned_maps, affine.build_sampling_grid(ops.invert_affine(alignment), size)
            )
            maps = torch.where(self.mean_centroids.any(), refined_maps, maps)
        points = compute_centroids(maps + 1e-9) if self.point_count else None
        return Parts.from_maps(maps, points)
