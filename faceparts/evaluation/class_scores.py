"""`mask_iou`, `nmi` and `ari` against ground-truth part masks, beside the best constant map."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torchmetrics.classification import MulticlassJaccardIndex

from faceparts.errors import UserError
from faceparts.evaluation.clustering import CONTROL, compute_agreement
from faceparts.evaluation.scores import Scores
from faceparts.types import Parts

_CONSTANT_MAP_ITERATION_COUNT = 20


class _ClassCounts:
    """Counts the pixels of each class number, by predicted part and by position in the crop."""

    def __init__(self) -> None:
        self.by_part: dict[int, Tensor] = defaultdict(lambda: torch.tensor(0))
        self.by_position: dict[int, Tensor] = defaultdict(lambda: torch.tensor(0))

    def add_batch(self, part_masks: Tensor, parts: Parts) -> None:
        label_count = parts.maps.shape[1] + 1
        for number in part_masks[part_masks >= 0].unique().tolist():
            is_member = part_masks == number
            part_counts = parts.labels[is_member].long().bincount(minlength=label_count)
            self.by_part[number] = self.by_part[number] + part_counts
            self.by_position[number] = self.by_position[number] + is_member.sum(0).flatten()

    def has_classes(self) -> bool:
        return any(number > 0 for number in self.by_part)


def _stack_counts(counts: dict[int, Tensor], numbers: list[int]) -> Tensor:
    """Returns a [C, X] table with a row for each of `numbers`."""
    zeros = torch.zeros_like(next(iter(counts.values())))
    return torch.stack([counts.get(number, zeros) for number in numbers])


def _build_confusion_matrix(counts: Tensor, assignment: Tensor) -> Tensor:
    """Returns [C, C] counts, given the class index that is assigned to each column of [C, X] counts."""
    return counts.new_zeros(len(counts), len(counts)).index_add_(1, assignment, counts)


def _compute_overlaps(counts: Tensor, assignment: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each class's intersection and union, in pixels."""
    confusion = _build_confusion_matrix(counts, assignment).double()
    intersection = confusion.diagonal()
    return intersection, (confusion.sum(0) + confusion.sum(1) - intersection).clamp(min=1)


def _sum_iou(counts: Tensor, assignment: Tensor) -> float:
    intersection, union = _compute_overlaps(counts, assignment)
    return float((intersection / union)[1:].sum())


def match_parts(counts: Tensor) -> Tensor:
    """Assigns each part to one class or to the background, so as to maximize the mean IoU.

    It starts from the best one-to-one assignment, and moves single parts while that improves it.
    A majority vote would give no part to a small class.

    Args:
        counts: [C, M] pixels of each class in each part. Row 0 and column 0 are the background.

    Returns:
        [M] class indices.
    """
    iou = counts / (counts.sum(0) + counts.sum(1, keepdim=True) - counts).clamp(min=1)
    classes, parts = map(torch.from_numpy, linear_sum_assignment(iou[1:, 1:], maximize=True))
    assignment = torch.zeros(counts.shape[1], dtype=torch.int64)
    assignment[parts + 1] = (classes + 1) * (iou[classes + 1, parts + 1] > 0)
    best_sum, has_improved = _sum_iou(counts, assignment), True
    while has_improved:
        has_improved = False
        for part, class_index in product(range(1, counts.shape[1]), range(len(counts))):
            candidate = assignment.clone()
            candidate[part] = class_index
            if (iou_sum := _sum_iou(counts, candidate)) > best_sum:
                assignment, best_sum, has_improved = candidate, iou_sum, True
    return assignment


def fit_constant_map(counts: Tensor) -> Tensor:
    """Returns the [P] class indices with the best mean IoU, given [C, P] counts at each pixel.

    Each iteration gives every pixel the class whose IoU it raises most, to first order. It starts
    from the most frequent class, which alone would omit small classes and be too weak a control.
    """
    candidates = [counts.argmax(0)]
    for _ in range(_CONSTANT_MAP_ITERATION_COUNT):
        intersection, union = (x[:, None] for x in _compute_overlaps(counts, candidates[-1]))
        gain = (counts - intersection / union * (counts.sum(0) - counts)) / union
        gain[0] = 0
        candidates.append(gain.argmax(0))
    return max(candidates, key=lambda assignment: _sum_iou(counts, assignment))


class ClassScorer:
    """Accumulates predicted parts and ground-truth part masks, and scores their agreement.

    Args:
        class_names: The keys of `mask_iou_by_class`, by class number. The default is the number.
        class_values: The class number of each of the model's parts. With None, the parts are
            matched to the classes on the training faces.
    """

    def __init__(self, class_names: Mapping[int, str], class_values: Sequence[int] | None) -> None:
        self._class_names, self._class_values = class_names, class_values
        self._training, self._scored = _ClassCounts(), _ClassCounts()

    def add_batch(self, part_masks: Tensor, parts: Parts, is_scored: bool) -> None:
        """Accumulates [B, H, W] class numbers, in which a negative pixel is ignored."""
        if part_masks.shape != parts.labels.shape or part_masks.is_floating_point():
            raise UserError(
                f"A batch's part_mask must be integers of the labels' shape, "
                f"{list(parts.labels.shape)}, not {part_masks.dtype} of {list(part_masks.shape)}."
            )
        if self._class_values and len(self._class_values) != parts.maps.shape[1]:
            raise UserError(
                f"class_values has {len(self._class_values)} numbers, but the model has "
                f"{parts.maps.shape[1]} parts. Give one for each part, and none for the background."
            )
        (self._scored if is_scored else self._training).add_batch(part_masks, parts)

    def compute_scores(self) -> Scores:
        training, scored = self._training, self._scored
        if not scored.has_classes():
            note = "mask_iou needs a part_mask on scored faces; only training faces have one."
            return Scores(notes=[note] if training.has_classes() else [])
        numbers = sorted({0, *training.by_part, *scored.by_part, *(self._class_values or ())})
        part_counts = _stack_counts(scored.by_part, numbers)
        position_counts = _stack_counts(scored.by_position, numbers)
        # Without training masks the control is fitted on the scored faces, which only favours it.
        control_source = training if training.has_classes() else scored
        constant_map = fit_constant_map(_stack_counts(control_source.by_position, numbers))
        control_confusion = _build_confusion_matrix(position_counts, constant_map)
        scores = Scores(controls={CONTROL: {}})
        if (assignment := self._assign_parts(numbers)) is None:
            scores.notes.append(
                "mask_iou needs a part_mask on training faces too, to match parts to classes."
            )
        else:
            confusion = _build_confusion_matrix(part_counts, assignment)
            scores.metrics |= self._compute_iou(confusion, numbers)
            scores.controls[CONTROL] |= self._compute_iou(control_confusion, numbers)
        scores.metrics |= compute_agreement(part_counts)
        scores.controls[CONTROL] |= compute_agreement(control_confusion)
        return scores

    def _assign_parts(self, numbers: list[int]) -> Tensor | None:
        """Returns the index in `numbers` for the background and for each part."""
        if self._class_values:
            return torch.tensor([numbers.index(value) for value in (0, *self._class_values)])
        if self._training.has_classes():
            return match_parts(_stack_counts(self._training.by_part, numbers))
        return None

    def _compute_iou(self, confusion: Tensor, numbers: list[int]) -> dict[str, Any]:
        """Averages over the classes that the scored faces have, without the background."""
        metric = MulticlassJaccardIndex(len(numbers), average="none", validate_args=False)
        metric.update(*torch.zeros(2, 0, dtype=torch.int64))  # `compute` warns without an update
        metric.merge_state({"confmat": confusion})
        by_class = {
            self._class_names.get(number, str(number)): 100 * iou
            for number, iou, row in zip(numbers, metric.compute().tolist(), confusion, strict=True)
            if number and row.any()
        }
        return {"mask_iou": sum(by_class.values()) / len(by_class), "mask_iou_by_class": by_class}
