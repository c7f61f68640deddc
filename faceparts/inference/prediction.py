"""The complete outputs of a model for a batch of face crops, on the CPU."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from faceparts.evaluation.linear_probe import LinearProbe, get_probe_positions
from faceparts.inference.face import FaceCrop
from faceparts.inference.network import ViewOutputs
from faceparts.types import Hierarchy, Parts


@dataclass
class PartsPrediction:
    """The outputs of a model that segments. The arrays hold float32 (x, y) in photo pixels.

    Attributes:
        parts: The segmentation in crop coordinates.
        hierarchy: The subparts in crop coordinates, if the network has them.
        centroids: [B, M, 2]; NaN for an empty part.
        points: [B, P, 2], if the network has keypoints.
        landmarks: [B, L, 2], the network's own or else its probe's; NaN on a hidden part.
    """

    parts: Parts
    hierarchy: Hierarchy | None
    centroids: np.ndarray
    points: np.ndarray | None
    landmarks: np.ndarray | None

    @classmethod
    def from_batches(
        cls,
        batches: list[tuple[Parts, Hierarchy | None]],
        crops: list[FaceCrop],
        probe: LinearProbe | None,
        landmark_parts: tuple[int, ...] = (),
    ) -> "PartsPrediction":
        """Concatenates the network's outputs for `crops`, and maps their points to the photos.

        `landmark_parts` is each landmark's part index. It applies to a probe of that many landmarks.
        """
        parts = Parts.cat([parts for parts, _ in batches]).cpu()
        hierarchies = [hierarchy for _, hierarchy in batches if hierarchy is not None]
        centroids = parts.centroids
        landmarks = parts.landmarks
        if landmarks is None and probe is not None:
            landmarks = probe(get_probe_positions(parts))
        if landmarks is not None and landmarks.shape[1] == len(landmark_parts):
            landmarks[centroids[:, list(landmark_parts)].isnan()] = torch.nan
        return cls(
            parts,
            Hierarchy.cat(hierarchies).cpu() if hierarchies else None,
            _map_to_photos(centroids, crops),
            None if parts.points is None else _map_to_photos(parts.points, crops),
            None if landmarks is None else _map_to_photos(landmarks, crops),
        )


@dataclass
class ViewsPrediction:
    """The outputs of a model without parts. An output that the network lacks is None.

    Attributes:
        images: [B, C, S, S] the input crops in [0, 1].
        embeddings: [B, D] identity features.
        views: [B, V, C, S, S] the synthesized views in [0, 1].
        yaws: [B] estimated yaws in degrees.
    """

    images: Tensor
    embeddings: Tensor | None
    views: Tensor | None
    yaws: Tensor | None

    @classmethod
    def from_batches(cls, batches: list[ViewOutputs], images: Tensor) -> "ViewsPrediction":
        """Concatenates the network's outputs for `images`."""
        fields = zip(*batches, strict=True)
        return cls(images, *(None if f[0] is None else torch.cat(f).cpu() for f in fields))


Prediction = PartsPrediction | ViewsPrediction


def _map_to_photos(points: Tensor, crops: list[FaceCrop]) -> np.ndarray:
    mapped = [crop.map_to_photo(row) for crop, row in zip(crops, points.numpy(), strict=True)]
    return np.array(mapped, np.float32)
