"""The seed labels: those that need no labeller, of the reliable photos and of the rendered heads."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparts.methods.hpcapsule.extensions.dense import evidence, mesh_transfer
from faceparts.methods.hpcapsule.extensions.dense.classifier import (
    EYES,
    FACE,
    MOUTH,
    NOSE,
    compute_sampling_weights,
    fit_classifier,
    predict_logits,
)
from faceparts.methods.hpcapsule.extensions.dense.features import (
    assign_cells,
    compute_lda_embeddings,
    compute_mean_face_coordinates,
)
from faceparts.methods.hpcapsule.extensions.dense.labels import LabelledFaces
from faceparts.methods.hpcapsule.extensions.dense.maps import MAP_SIZE
from faceparts.methods.hpcapsule.extensions.dense.selection import TeacherFaces
from faceparts.methods.hpcapsule.extensions.dense.student import EYE, SKIN
from faceparts.types import RenderedHeads

_THRESHOLDS = (0.6, 0.6, 0.5, 0.6)  # for the eyes, the nose, the mouth and the face
_SHARPNESS = 3.0  # multiplies the classifier's logits
_EVIDENCE_ROUND_COUNT = 3
_REJECTED_FRACTION = 0.35  # of the reliable photos


def compute_seeds(faces: TeacherFaces, heads: RenderedHeads, logits: Tensor) -> LabelledFaces:
    """Labels `faces` from `compute_seed_logits`. The labels of a turned photo are meaningless."""
    masks = (_SHARPNESS * (logits - torch.tensor(_THRESHOLDS).logit())).sigmoid()
    is_right = _find_right_side(faces.positions, faces.mean_positions).float()
    points, rows = faces.points.clone(), faces.is_rendered
    masks[rows], is_right[rows] = mesh_transfer.transfer_masks(heads, masks[rows])
    points[rows] = mesh_transfer.transfer_points(heads, points[rows])
    return LabelledFaces(faces.images, _compose_classes(masks), is_right, faces.is_valid, points)


def compute_seed_logits(faces: TeacherFaces, tokens: Tensor, step_count: int) -> Tensor:
    """Returns [N, MAP_SIZE, MAP_SIZE, 4] logits by a classifier fitted to the reliable photos.

    Args:
        faces: The N faces.
        tokens: [N, D, h, h] their features.
        step_count: The optimizer steps of each classifier.
    """
    is_fitted, side = faces.is_reliable & faces.is_training, tokens.shape[-1]
    maps, positions = faces.maps[is_fitted], faces.positions[is_fitted]
    coordinates = compute_mean_face_coordinates(positions, faces.mean_positions, side)
    cells = assign_cells(coordinates, functional.adaptive_avg_pool2d(maps, side).sum(1) > 0.5)
    embeddings = compute_lda_embeddings(tokens, is_fitted, cells)
    embeddings = embeddings.shape[1] ** 0.5 * functional.normalize(embeddings)
    classifier = _fit_to_evidence(
        embeddings[is_fitted],
        maps,
        evidence.convert_to_lab(faces.images[is_fitted]),
        _find_right_side(positions, faces.mean_positions),
        step_count,
    )
    return predict_logits(classifier, embeddings)


def select_seed_photos(faces: TeacherFaces, seed_faces: LabelledFaces) -> Tensor:
    """Returns [N] true for the reliable training photos whose seeds agree best with the capsules."""
    maps, is_fitted = faces.maps, faces.is_reliable & faces.is_training
    capsule_masks = torch.stack([maps[:, :2].sum(1), maps[:, 2], maps[:, 3]], 1) > 0.5
    masks = seed_faces.classes[:, EYE:SKIN] > 0.5
    intersection, union = (masks & capsule_masks).sum((2, 3)), (masks | capsule_masks).sum((2, 3))
    agreement = (intersection / union.clamp(min=1)).mean(1)
    return is_fitted & (agreement >= agreement[is_fitted].quantile(_REJECTED_FRACTION))


def _find_right_side(positions: Tensor, mean_positions: Tensor) -> Tensor:
    return compute_mean_face_coordinates(positions, mean_positions, MAP_SIZE)[:, 0] > 0


def _fit_to_evidence(
    embeddings: Tensor, maps: Tensor, colours: Tensor, is_right: Tensor, step_count: int
) -> nn.Module:
    """Fits a classifier to the capsules' `maps`, then alternates between it and the priors."""
    targets = torch.stack([maps[:, :2].sum(1), maps[:, 2], maps[:, 3], maps.sum(1)], -1).clamp(0, 1)
    targets[..., NOSE] = evidence.extend_nose_to_bridge(maps)
    sampling_weights, loss_weights = compute_sampling_weights(targets), torch.ones(len(maps), 4)
    classifier = fit_classifier(embeddings, targets, sampling_weights, step_count)
    for _ in range(_EVIDENCE_ROUND_COUNT):
        eyes, _, mouth, face = (predict_logits(classifier, embeddings) > 0).unbind(-1)
        targets[..., EYES], loss_weights[:, EYES] = evidence.compute_eye_evidence(
            colours, eyes, face, is_right
        )
        targets[..., MOUTH] = evidence.compute_mouth_evidence(colours, mouth, face)
        classifier = fit_classifier(embeddings, targets, sampling_weights, step_count, loss_weights)
    return classifier


def _compose_classes(masks: Tensor) -> Tensor:
    """Converts [N, H, W, 4] independent probabilities to a [N, 5, H, W] distribution."""
    mouth = masks[..., MOUTH]
    eye = masks[..., EYES] * (1 - mouth)
    nose = masks[..., NOSE] * (1 - mouth - eye)
    remainder = (1 - mouth - eye - nose).relu()
    skin = remainder * masks[..., FACE]
    return torch.stack([remainder - skin, eye, nose, mouth, skin], 1)
