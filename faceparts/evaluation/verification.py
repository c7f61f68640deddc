"""Face verification accuracy on the pairs that a data set's protocol lists."""

from typing import Any

import numpy as np
import torch
from lightning import LightningModule, Trainer
from sklearn.metrics import roc_curve
from torch import Tensor
from torch.nn import functional

from faceparts.evaluation.recognition import extract_pixel_features, project_with_lda
from faceparts.evaluation.scores import BufferedEvaluation, Columns, Scores
from faceparts.geometry import get_view_index
from faceparts.types import Faces

_LDA_COMPONENT_COUNTS = (8, 16, 32, 64, None)  # pixel features score best with few
_BIAS_NOTE = "The verification thresholds were chosen on the scored people, so they are optimistic."


def find_best_threshold(similarity: Tensor, is_same_person: Tensor) -> tuple[float, float]:
    """Returns the highest balanced accuracy on [N] pairs, from 0 to 1, and its threshold."""
    false_positive_rate, true_positive_rate, thresholds = roc_curve(is_same_person, similarity)
    accuracy = (true_positive_rate + 1 - false_positive_rate) / 2
    return float(accuracy.max()), float(thresholds[np.argmax(accuracy)])


def compute_candidate_embeddings(
    features: Tensor, person: Tensor, yaw: Tensor, is_training: Tensor
) -> list[Tensor]:
    """Subtracts each view's training mean from [N, D] features, and projects them.

    Returns:
        [N, ...] unit vectors without LDA, then with each number of LDA components.
    """
    views, centred = get_view_index(yaw), features.clone()
    for view in views[is_training].unique():
        centred[views == view] -= features[(views == view) & is_training].mean(0)
    projected = project_with_lda(
        centred[is_training], person[is_training], centred, max_components=None
    )
    candidates = [centred, *(projected[:, :count] for count in _LDA_COMPONENT_COUNTS)]
    return [functional.normalize(candidate) for candidate in candidates]


def compute_accuracy(
    candidates: list[Tensor], person: Tensor, tuning_pairs: Tensor, scored_pairs: Tensor
) -> float:
    """Computes the verification accuracy of `scored_pairs`, in percent.

    Args:
        candidates: Alternative [N, ...] unit embeddings of the same images.
        person: [N] identities.
        tuning_pairs: [P, 2] image indices. The embedding and the threshold are selected on every
            combination of a first and a second image, since the listed pairs are too few.
        scored_pairs: [Q, 2] image indices.
    """
    rows, columns = (indices.unique() for indices in tuning_pairs.T)
    is_distinct = rows[:, None] != columns
    labels = (person[rows, None] == person[columns])[is_distinct]
    (_, threshold), embeddings = max(
        (
            (find_best_threshold((x[rows] @ x[columns].T)[is_distinct], labels), x)
            for x in candidates
        ),
        key=lambda option: option[0][0],
    )
    first, second = scored_pairs.T
    similarity = (embeddings[first] * embeddings[second]).sum(1)
    is_same_person = person[first] == person[second]
    return 100 * float(((similarity >= threshold) == is_same_person).float().mean())


def _has_both_classes(person: Tensor, pairs: Tensor) -> bool:
    """With only genuine or only impostor pairs, a constant answer has an accuracy of 100."""
    first, second = person[pairs].T
    return len((first == second).unique()) == 2


class VerificationEvaluation(BufferedEvaluation):
    """Computes the accuracy of `main_layer`'s features, if the DataModule lists pairs.

    The validation people's pairs select the threshold and the number of LDA components.
    """

    required_labels = "person", "yaw", "row"

    def __init__(self, main_layer: str) -> None:
        super().__init__()
        self.main_layer = main_layer

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_test_start(trainer, pl_module)
        self._datamodule: Any = trainer.datamodule  # type: ignore[attr-defined]
        # By metric and then by split: [P, 2] cache rows.
        self._pairs: dict[str, Columns] = getattr(self._datamodule, "verification_pair_rows", {})

    def add_batch(self, batch: Faces, outputs: Columns, is_scored: bool) -> None:
        if self._pairs:
            super().add_batch(batch, outputs, is_scored)

    def extract_columns(self, batch: Faces, outputs: Columns) -> Columns:
        return {
            "person": batch["person"],
            "yaw": batch["yaw"],
            "row": batch["row"],
            "model": outputs[self.main_layer].float(),
            "pixels": extract_pixel_features(batch["image"]),
        }

    def compute_scores(self, device: torch.device) -> Scores:
        return super().compute_scores(device) if self._pairs else Scores()

    def score_columns(self, device: torch.device) -> Scores:
        rows, person, yaw = map(self.get_combined_column, ("row", "person", "yaw"))
        splits = "val", self._datamodule.score_on
        listed_rows = [by_split[split] for by_split in self._pairs.values() for split in splits]
        if not torch.isin(torch.cat(listed_rows), rows).all():
            return Scores(notes=["Verification needs every image that its pairs list."])
        index_by_row = torch.zeros(int(rows.max()) + 1, dtype=torch.long)
        index_by_row[rows] = torch.arange(len(rows))

        pairs_by_metric, notes = {}, []
        for metric, by_split in self._pairs.items():
            pairs = [index_by_row[by_split[split]] for split in splits]
            if all(_has_both_classes(person, split_pairs) for split_pairs in pairs):
                pairs_by_metric[metric] = pairs
            else:
                notes.append(
                    f"{metric} needs both same-person and different-person pairs, among the "
                    "validation pairs and among the scored pairs."
                )
        if not pairs_by_metric:
            return Scores(notes=notes)
        is_training = torch.from_numpy(self._datamodule.crops.split[rows.numpy()] == "train")

        def compute_accuracies(column_name: str) -> dict[str, float]:
            features = self.get_combined_column(column_name)
            candidates = compute_candidate_embeddings(features, person, yaw, is_training)
            return {
                metric: compute_accuracy(candidates, person, *pairs)
                for metric, pairs in pairs_by_metric.items()
            }

        return Scores(
            metrics=compute_accuracies("model"),
            controls={"pixels_lda": compute_accuracies("pixels")},
            notes=[*notes, _BIAS_NOTE] if self._datamodule.score_on == "val" else notes,
        )
