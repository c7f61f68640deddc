"""Computes the student's targets from the capsules, the ViT's features and the priors."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from faceparts.methods.hpcapsule.extensions.dense import clusters, evidence, labeller, seeds
from faceparts.methods.hpcapsule.extensions.dense.features import (
    assign_cells,
    compute_lda_embeddings,
    compute_mean_face_coordinates,
)
from faceparts.methods.hpcapsule.extensions.dense.labels import LabelledFaces
from faceparts.methods.hpcapsule.extensions.dense.maps import dilate_masks
from faceparts.methods.hpcapsule.extensions.dense.selection import TeacherFaces
from faceparts.methods.hpcapsule.extensions.dense.student import (
    BACKGROUND,
    CLASS_COUNT,
    EYE,
    MOUTH,
    NOSE,
    SKIN,
)
from faceparts.types import RenderedHeads

_SHARPNESS = 1.5  # multiplies the labeller's logits
_MIN_FEATURE_AREA = 12  # pixels
_MAX_STRAY_FRACTION = 0.15  # of the features' pixels
_TURNED_SAMPLING_WEIGHT = 1.5


class Targets(NamedTuple):
    """The teacher's output for N faces, on the CPU.

    Attributes:
        faces: The images, with their parts and keypoints.
        embeddings: [N, E, h, h], which `centroids` cluster.
        centroids: [C, E].
        sampling_weights: [N] how often to train on each face: 0 for a validation face or implausible
            labels, and more for a turned photo than for the others.
        is_training: [N] false for a validation face.
    """

    faces: LabelledFaces
    embeddings: Tensor
    centroids: Tensor
    sampling_weights: Tensor
    is_training: Tensor


@torch.no_grad()
def compute_targets(
    faces: TeacherFaces, heads: RenderedHeads, tokens: Tensor, step_count: int
) -> Targets:
    """Labels `faces` from their [N, D, h, h] `tokens`, by networks of `step_count` steps.

    `heads` describes those of `faces` that are rendered.
    """
    seed_logits = seeds.compute_seed_logits(faces, tokens, step_count)
    seed_faces = seeds.compute_seeds(faces, heads, seed_logits)
    is_seed = seeds.select_seed_photos(faces, seed_faces) | faces.is_rendered
    network = labeller.fit_labeller(seed_faces, tokens, is_seed.float(), step_count)
    logits, points = labeller.predict_labels(network, faces.images, tokens)
    labelled, is_plausible = merge_labels(seed_faces, faces.is_rendered, logits, points)
    is_turned = ~faces.is_reliable & ~faces.is_rendered
    sampling_weights = torch.where(is_turned, _TURNED_SAMPLING_WEIGHT, 1.0)
    is_fitted = faces.is_reliable & faces.is_training
    embeddings, centroids = _fit_subparts(faces, tokens, labelled.classes[is_fitted], is_fitted)
    return Targets(
        labelled,
        embeddings,
        centroids,
        sampling_weights * is_plausible * faces.is_training,
        faces.is_training,
    )


def merge_labels(
    seed_faces: LabelledFaces, is_rendered: Tensor, logits: Tensor, points: Tensor
) -> tuple[LabelledFaces, Tensor]:
    """Gives the photos the labeller's `logits` and `points`, and keeps the rendered faces' seeds.

    Returns:
        The faces, with each part in one piece, and [N] whether their labels are plausible.
    """
    classes = (_SHARPNESS * logits[:, :CLASS_COUNT]).softmax(1)
    is_right = logits[:, CLASS_COUNT].sigmoid()
    labelled = seed_faces._replace(
        classes=torch.where(is_rendered[:, None, None, None], seed_faces.classes, classes),
        is_right=torch.where(is_rendered[:, None, None], seed_faces.is_right, is_right),
        points=torch.where(is_rendered[:, None, None], seed_faces.points, points),
    )
    is_plausible = list(map(remove_stray_components, labelled.classes, labelled.is_right))
    return labelled, torch.tensor(is_plausible) | is_rendered


def remove_stray_components(classes: Tensor, is_right: Tensor) -> bool:
    """Keeps the largest component of each part in one face's [5, H, W] `classes`, in place.

    Returns:
        Whether the face is plausible: it has a nose, a mouth and an eye, and few stray pixels.
    """
    labels, is_right_side = classes.argmax(0).numpy(), (is_right > 0.5).numpy()
    is_eye = labels == EYE
    features = is_eye & ~is_right_side, is_eye & is_right_side, labels == NOSE, labels == MOUTH
    kept = [_select_largest_component(mask) for mask in features]
    kept = [mask & (mask.sum() >= _MIN_FEATURE_AREA) for mask in kept]
    for index, mask in ((EYE, kept[0] | kept[1]), (NOSE, kept[2]), (MOUTH, kept[3])):
        _move_probability(classes, index, SKIN, ~ndimage.binary_dilation(mask, iterations=2))
    face = _select_largest_component(classes[BACKGROUND].numpy() < 0.5)
    face = ndimage.binary_fill_holes(face)
    _move_probability(classes, SKIN, BACKGROUND, ~ndimage.binary_dilation(face))
    _move_probability(classes, BACKGROUND, SKIN, ndimage.binary_erosion(face, iterations=2))
    has_few_strays = np.sum(kept) >= (1 - _MAX_STRAY_FRACTION) * np.sum(features)
    return bool(has_few_strays and np.any(kept[:2]) and kept[2].any() and kept[3].any())


def _select_largest_component(mask: np.ndarray) -> np.ndarray:
    components, _ = ndimage.label(mask)
    largest = np.bincount(components[mask], minlength=1).argmax()
    return np.asarray(mask & (components == largest))


def _move_probability(classes: Tensor, source: int, destination: int, mask: np.ndarray) -> None:
    moved = classes[source] * torch.from_numpy(mask)
    classes[source] -= moved
    classes[destination] += moved


def _fit_subparts(
    faces: TeacherFaces, tokens: Tensor, classes: Tensor, is_fitted: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns every face's embeddings, and the centroids of those with `is_fitted` and `classes`."""
    side, colours = tokens.shape[-1], evidence.convert_to_lab(faces.images[is_fitted])
    coordinates = compute_mean_face_coordinates(
        faces.positions[is_fitted], faces.mean_positions, side
    )
    eyes = classes[:, EYE] > 0.5
    lines = evidence.find_dark_lines(colours, dilate_masks(eyes, 5)) & dilate_masks(eyes, 1)
    is_line = functional.adaptive_avg_pool2d(lines.float(), side) > 0.5
    token_classes = functional.adaptive_avg_pool2d(classes, side)
    labels = token_classes.argmax(1)
    # A token's LDA class is its cell, its part, and whether it is on a dark eye line.
    cells = assign_cells(coordinates, labels != BACKGROUND)
    lda_classes = (cells * CLASS_COUNT + labels) * 2 + is_line
    embeddings = compute_lda_embeddings(tokens, is_fitted, lda_classes)
    return embeddings, clusters.fit_centroids(embeddings[is_fitted], token_classes)
