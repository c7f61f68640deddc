"""`nmi` and `ari`: the agreement of parts with classes or landmarks (Choudhury et al., 2021)."""

import torch
from torch import Tensor
from torchmetrics.functional.clustering import normalized_mutual_info_score
from torchmetrics.functional.clustering.utils import (
    calculate_pair_cluster_confusion_matrix,
)

from faceparts.evaluation.scores import Scores

CONTROL = "constant_map"
_MAX_SAMPLE_COUNT = 2**20
_NOT_SAMPLED = -1


def compute_agreement(contingency: Tensor) -> dict[str, float]:
    """Returns `nmi` and `ari` in percent, from the [C, M] counts of each class in each part."""
    contingency = contingency.double()
    # torchmetrics' NMI takes samples. It depends only on proportions, so fewer of them suffice.
    counts = contingency * min(1.0, _MAX_SAMPLE_COUNT / float(contingency.sum()))
    cells = torch.repeat_interleave(counts.round().long().flatten())
    with torch.sparse.check_sparse_tensor_invariants():  # torch warns unless this is stated
        nmi = normalized_mutual_info_score(cells % counts.shape[1], cells // counts.shape[1])
    # Its adjusted_rand_score multiplies pair counts in int64, which overflows beyond about
    # 100,000 samples, so the last step is done here in float64.
    (tn, fp), (fn, tp) = calculate_pair_cluster_confusion_matrix(contingency=contingency).tolist()
    ari = (
        2 * (tp * tn - fn * fp) / ((tp + fn) * (fn + tn) + (tp + fp) * (fp + tn)) if fn or fp else 1
    )
    return {"nmi": 100 * float(nmi), "ari": 100.0 * ari}


def _count_pairs(classes: Tensor, parts: Tensor) -> Tensor:
    counts = classes.new_zeros(int(classes.max()) + 1, int(parts.max()) + 1)
    return counts.index_put_((classes, parts), torch.ones_like(classes), accumulate=True)


def sample_labels(labels: Tensor, landmarks: Tensor) -> Tensor:
    """Returns the [B, L] values of [B, H, W] `labels` at [B, L, 2] landmarks.

    A landmark that is hidden or outside the crop gives -1.
    """
    pixels, limits = landmarks.float().round(), torch.tensor(labels.shape[:0:-1])
    is_inside = ((pixels >= 0) & (pixels < limits)).all(2)
    x, y = torch.where(is_inside[..., None], pixels, 0).long().unbind(2)
    values = labels[torch.arange(len(labels))[:, None], y, x].long()
    return torch.where(is_inside, values, _NOT_SAMPLED)


def score_landmarks(landmark_parts: Tensor, landmarks: Tensor, is_scored: Tensor) -> Scores:
    """Scores the parts at the landmarks against the landmarks' indices.

    The control labels each pixel with the nearest mean landmark of the training faces, or of the
    scored faces if no training face has landmarks.

    Args:
        landmark_parts: [N, L] the result of `sample_labels`.
        landmarks: [N, L, 2] in pixels.
        is_scored: [N] false for the training faces.
    """
    is_counted = (landmark_parts != _NOT_SAMPLED) & is_scored[:, None]
    indices = is_counted.nonzero()[:, 1]
    if len(indices.unique()) < 2:
        return Scores()
    training_landmarks = landmarks[~is_scored]
    mean = (training_landmarks if training_landmarks.isfinite().any() else landmarks).nanmean(0)
    distances = (landmarks[is_counted].round()[:, None] - mean).norm(dim=-1)
    metrics, control = (
        compute_agreement(_count_pairs(indices, parts))
        for parts in (landmark_parts[is_counted], distances.nan_to_num(torch.inf).argmin(1))
    )
    return Scores(metrics=metrics, controls={CONTROL: control})
