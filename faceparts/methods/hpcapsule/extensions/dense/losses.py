"""The student's batches and losses: those of `labels.py`, and the dense subparts."""

import torch
from torch import Tensor
from torch.nn import functional

from faceparts.methods.hpcapsule.extensions.dense import labels
from faceparts.methods.hpcapsule.extensions.dense.clusters import compute_cluster_targets
from faceparts.methods.hpcapsule.extensions.dense.student import EYE, SKIN, Student
from faceparts.methods.hpcapsule.extensions.dense.teacher import Targets
from faceparts.nn import affine
from faceparts.nn.filters import compute_pixel_centres
from faceparts.nn.precision import autocast_if_training

_PIXEL_COUNT = 256  # of each face, at which the clusters are compared
_FEATURE_OVERSAMPLING = 5


class StudentBatch(labels.LabelledBatch):
    """A `LabelledBatch` with the dense subparts at Q sampled pixels of each face."""

    pixels: Tensor  # [B, Q] flat indices
    clusters: Tensor  # [B, Q, C] probabilities at `pixels`


def build_batch(
    targets: Targets,
    rows: Tensor,
    warps: Tensor,
    occlusion_probability: float = 0,
    generator: torch.Generator | None = None,
) -> StudentBatch:
    """Extends `labels.build_batch` by the clusters, at pixels that `generator` samples."""
    batch = labels.build_batch(targets.faces, rows, warps, occlusion_probability)
    classes = batch["classes"]
    weights = batch["is_valid"] * (1 + (_FEATURE_OVERSAMPLING - 1) * classes[:, EYE:SKIN].sum(1))
    pixels = torch.multinomial(weights.flatten(1) + 1e-6, _PIXEL_COUNT, True, generator=generator)
    centres = compute_pixel_centres(classes.shape[-1], warps.device)[pixels]
    grid = affine.transform_points(warps, centres)[:, None]
    embeddings = functional.grid_sample(
        targets.embeddings[rows].to(grid), grid, "bilinear", "border", False
    )
    clusters = compute_cluster_targets(
        embeddings[:, :, 0].mT, _gather_pixels(classes, pixels), targets.centroids.to(grid)
    )
    return StudentBatch(**batch, pixels=pixels, clusters=clusters)


def compute_losses(student: Student, batch: StudentBatch) -> dict[str, Tensor]:
    """Returns the terms of `labels.compute_label_losses`, and the clusters' cross-entropy."""
    with autocast_if_training(student, batch["image"]):
        features = student(batch["image"])
    cluster_logits = student.cluster_head(_gather_pixels(features, batch["pixels"]).float())
    subpart_loss = functional.cross_entropy(
        cluster_logits.flatten(0, 1), batch["clusters"].flatten(0, 1)
    )
    return labels.compute_label_losses(student, features, batch) | {"subpart": subpart_loss}


def _gather_pixels(maps: Tensor, pixels: Tensor) -> Tensor:
    """Returns the [B, Q, C] values of [B, C, H, W] maps at [B, Q] flat indices."""
    faces = torch.arange(len(maps), device=maps.device)[:, None]
    return maps.permute(0, 2, 3, 1).flatten(1, 2)[faces, pixels]
