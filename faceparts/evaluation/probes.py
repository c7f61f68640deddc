"""The two regressions from parts to landmarks of HP-Capsule's Sec. 4.3, and their error."""

from collections.abc import Callable

import numpy as np
import torch
from sklearn.model_selection import GroupKFold
from torch import Tensor, nn
from torch.nn import functional

from faceparts.evaluation.linear_probe import MIN_SAMPLE_COUNT, LinearProbe, get_min_sample_count
from faceparts.evaluation.scores import Columns
from faceparts.geometry import extract_five_points
from faceparts.metrics import NME
from faceparts.nn.layers import ResidualBlock

# Takes training features, their [N, L, 2] landmarks and query features. Returns the queries'
# landmarks.
Probe = Callable[[Tensor, Tensor, Tensor], Tensor]

MAP_SIZE = 32  # part maps are average-pooled to this size for the network probe
_FOLD_COUNT = 5
_EPOCH_COUNT, _BATCH_SIZE = 12, 64
_MIN_STEPS, _MAX_STEPS = 200, 1200


def predict_with_linear_probe(features: Tensor, landmarks: Tensor, queries: Tensor) -> Tensor:
    """NME_L's probe: least squares with a bias. A missing feature (NaN) takes its training mean."""
    return LinearProbe.fit(features, landmarks)(queries)


def predict_with_network(maps: Tensor, landmarks: Tensor, queries: Tensor) -> Tensor:
    """NME_DL's probe: one residual block and one linear layer.

    Args:
        maps: [N, M, 32, 32] uint8 part maps to train on.
        landmarks: [N, L, 2] their landmarks, in pixels; NaN if hidden.
        queries: [Q, M, 32, 32] uint8 part maps.

    Returns:
        The queries' [Q, L, 2] landmarks.
    """
    mean = landmarks.nanmean(0)
    std = (landmarks - mean)[landmarks.isfinite()].std().clamp(min=1e-6)
    targets = ((landmarks - mean) / std).flatten(1)
    step_count = min(max(_EPOCH_COUNT * len(maps) // _BATCH_SIZE, _MIN_STEPS), _MAX_STEPS)

    def preprocess_maps(part_maps: Tensor) -> Tensor:
        return (part_maps / 255).contiguous(memory_format=torch.channels_last)

    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(0)
        head = nn.Linear(16 * (MAP_SIZE // 2) ** 2, targets.shape[1])
        nn.init.zeros_(head.weight)
        network = nn.Sequential(ResidualBlock(maps.shape[1], 16, stride=2), nn.Flatten(), head)
        groups = [{"params": network[0].parameters()}, {"params": head.parameters()}]
        optimizer = torch.optim.Adam(groups, fused=True)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, [5e-3, 3e-4], step_count, pct_start=0.1
        )
        for indices in torch.randint(len(maps), (step_count, _BATCH_SIZE)):
            optimizer.zero_grad()
            outputs = network(preprocess_maps(maps[indices]))
            batch_targets = torch.where(
                targets[indices].isnan(), outputs.detach(), targets[indices]
            )
            functional.smooth_l1_loss(outputs, batch_targets, beta=0.1).backward()
            optimizer.step()
            scheduler.step()
    network.eval()
    with torch.no_grad():
        outputs = torch.cat([network(preprocess_maps(batch)) for batch in queries.split(256)])
    return mean + std * outputs.view(len(queries), -1, 2)


def predict_held_out(
    probe: Probe, features: Tensor, landmarks: Tensor, is_scored: Tensor, person: Tensor | None
) -> Tensor:
    """Predicts the scored faces' landmarks with probes that were not fitted on their people.

    Args:
        probe: The regression.
        features: [N, ...] the probe's input.
        landmarks: [N, L, 2].
        is_scored: [N] the faces to predict. The others are always in the probe's training set.
        person: [N] identities, to cross-validate: each fold's probe is fitted on all faces outside
            the fold. With None, a single probe is fitted on the unscored faces.

    Returns:
        [S, L, 2] for the S scored faces.
    """
    scored_indices = is_scored.nonzero()[:, 0]
    folds = [np.arange(len(scored_indices))]
    if person is not None and (person_count := len(person[scored_indices].unique())) > 1:
        splitter = GroupKFold(min(_FOLD_COUNT, person_count))
        folds = [fold for _, fold in splitter.split(scored_indices, groups=person[scored_indices])]
    predictions = torch.empty_like(landmarks[scored_indices])
    for fold in folds:
        indices = scored_indices[fold]
        is_fitted = torch.ones_like(is_scored).index_fill_(0, indices, False)
        predictions[fold] = probe(features[is_fitted], landmarks[is_fitted], features[indices])
    return predictions


def compute_normalizer(labels: Columns, landmark_count: int) -> tuple[str, Tensor]:
    """Returns the name and the [N] values, in pixels, of the distance that divides landmark errors.

    It is the eye distance. A face with a hidden eye takes the mean of the other faces. If no face
    has both eyes, it is the column `crop_side`.
    """
    if landmark_count in (5, 68):
        eyes = extract_five_points(labels[f"landmarks_{landmark_count}"].float())[:, :2]
        if (distance := (eyes[:, 0] - eyes[:, 1]).norm(dim=-1)).isfinite().any():
            return "eye_distance", torch.where(distance.isnan(), distance.nanmean(), distance)
    return "crop_side", labels["crop_side"]


def compute_landmark_error(
    probe: Probe, features: Tensor, labels: Columns, landmark_count: int, cross_validate: bool
) -> float | None:
    """Computes a probe's NME on the scored faces.

    Args:
        probe: The regression.
        features: [N, ...] the probe's input.
        labels: The columns `is_scored`, `person` and `landmarks_<count>`, and those that
            `compute_normalizer` reads. An optional column `is_counted` restricts the mean to some
            of the scored faces.
        landmark_count: The size of the landmark set.
        cross_validate: Whether the probe is also fitted on the other scored people.

    Returns:
        The error of the visible landmarks in percent of the normalizer, or None if too few faces
        have those landmarks.
    """
    landmarks = labels.get(f"landmarks_{landmark_count}")
    if landmarks is None or not landmarks.isfinite().any():
        return None
    distance = compute_normalizer(labels, landmark_count)[1]
    is_valid = landmarks.isfinite().all(2).any(1) & (distance > 0)
    is_scored, person = labels["is_scored"][is_valid], labels["person"][is_valid]
    cross_validate = cross_validate and len(person[is_scored].unique()) > 1  # folds are by person
    sample_count = len(is_scored) if cross_validate else int((~is_scored).sum())
    min_sample_count = (
        get_min_sample_count(features) if probe is predict_with_linear_probe else MIN_SAMPLE_COUNT
    )
    if not is_scored.any() or sample_count < min_sample_count:
        return None
    is_counted = labels.get("is_counted", is_valid)[is_valid][is_scored]
    features, landmarks = features[is_valid], landmarks[is_valid]
    predictions = predict_held_out(
        probe, features, landmarks, is_scored, person if cross_validate else None
    )
    # No probe can predict a landmark that is hidden on all of its training faces.
    truth = torch.where(
        predictions.isnan() & landmarks.isnan().any(0), torch.nan, landmarks[is_scored]
    )
    distance = distance[is_valid][is_scored]
    return float(NME()(predictions[is_counted], truth[is_counted], distance[is_counted]))
