"""`nme` of the landmarks that adapted weights predict themselves, beside the mean shape."""

import torch

from faceparts.evaluation.probes import compute_normalizer
from faceparts.evaluation.scores import Columns, Scores
from faceparts.metrics import NME


def score_predicted_landmarks(labels: Columns) -> Scores:
    """Scores the column `predicted_landmarks` against the ground truth with as many points.

    The control is the scored faces' own mean shape, which only favours it.
    """
    is_scored = labels["is_scored"]
    predicted = labels["predicted_landmarks"][is_scored]
    count = predicted.shape[1]
    no_truth = Scores(notes=[f"nme needs the {count} adapted landmarks on scored faces."])
    if f"landmarks_{count}" not in labels:
        return no_truth
    # A landmark that no example showed is never predicted.
    truth = labels[f"landmarks_{count}"][is_scored].masked_fill(predicted.isnan(), torch.nan)
    normalizer, distance = compute_normalizer(labels, count)
    truth[distance[is_scored] <= 0] = torch.nan
    if truth.isnan().all():
        return no_truth
    error, control_error = (
        float(NME()(positions, truth, distance[is_scored]))
        for positions in (predicted, truth.nanmean(0).expand_as(truth))
    )
    return Scores(
        metrics={"nme": error},
        controls={"mean_shape": {"nme": control_error}},
        nme_normalizer=normalizer,
    )
