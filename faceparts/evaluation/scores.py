"""The result of an evaluation, and the base classes of the evaluation callbacks."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from faceparts.io.cells import flatten_dict
from faceparts.types import Faces, convert_to_floats

Columns = dict[str, Tensor]  # each tensor has one row per face
FITTED, SCORED = range(2)  # indices of the test loaders: the probes' training set, the scored set


@dataclass
class Scores:
    """The metrics of one evaluation. Errors, accuracies and IoU are in percent.

    Attributes:
        test_images: The number of scored images.
        metrics: The model's values by metric name. Some are nested by yaw or by layer.
        controls: The same metrics for each trivial baseline, by control name.
        notes: The reason for each omitted metric.
        nme_normalizer: What the landmark errors are a percentage of, if there are any.
    """

    test_images: int = 0
    metrics: dict[str, Any] = field(default_factory=dict)
    controls: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    nme_normalizer: str | None = None

    def update(self, other: "Scores") -> None:
        """Merges `other` into these scores."""
        self.test_images = max(self.test_images, other.test_images)
        self.nme_normalizer = self.nme_normalizer or other.nme_normalizer
        self.metrics |= other.metrics
        for name, metrics in other.controls.items():
            self.controls[name] = self.controls.get(name, {}) | metrics
        self.notes += [note for note in other.notes if note not in self.notes]


class Evaluation(Callback):
    """Scores the outputs of `test_step`, and logs test/<metric> and control/<name>/<metric>.

    The last test loader is scored. Any earlier loader holds training faces, to fit the probes on.

    Attributes:
        scores: The result of the latest test.
    """

    def __init__(self) -> None:
        self.scores = Scores()

    def add_batch(self, batch: Faces, outputs: Columns, is_scored: bool) -> None:
        """Accumulates one batch. `is_scored` is False for the probes' training faces."""
        raise NotImplementedError

    def compute_scores(self, device: torch.device) -> Scores:
        """Scores the accumulated batches. `device` is the model's."""
        raise NotImplementedError

    def on_test_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        is_scored = dataloader_idx == len(trainer.num_test_batches) - 1
        self.add_batch(convert_to_floats(batch), cast(Columns, outputs), is_scored)

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        with torch.inference_mode(False), torch.no_grad():  # a probe may enable gradients
            self.scores = self.compute_scores(pl_module.device)
        values = flatten_dict({"test": self.scores.metrics, "control": self.scores.controls})
        if values:
            pl_module.log_dict(values, add_dataloader_idx=False)


class BufferedEvaluation(Evaluation):
    """Buffers columns from every batch on the CPU, and scores them together.

    Attributes:
        required_labels: The batch keys without which the evaluation is omitted.
    """

    required_labels: tuple[str, ...]

    def extract_columns(self, batch: Faces, outputs: Columns) -> Columns:
        """Returns the tensors to buffer for one batch."""
        raise NotImplementedError

    def score_columns(self, device: torch.device) -> Scores:
        """Scores the buffered columns. At least one scored batch has been buffered."""
        raise NotImplementedError

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._buffers: list[dict[str, list[Tensor]]] = [defaultdict(list), defaultdict(list)]

    def add_batch(self, batch: Faces, outputs: Columns, is_scored: bool) -> None:
        if all(label in batch for label in self.required_labels):
            for name, values in self.extract_columns(batch, outputs).items():
                self._buffers[SCORED if is_scored else FITTED][name].append(values.cpu())

    def compute_scores(self, device: torch.device) -> Scores:
        if not self._buffers[SCORED]:
            labels = " and ".join(self.required_labels)
            return Scores(notes=[f"Some metrics need each face's {labels}."])
        return self.score_columns(device)

    def get_column(self, loader_index: int, name: str) -> Tensor:
        """Returns one loader's column. With a single test loader, FITTED has no rows."""
        chunks = self._buffers[loader_index][name]
        return torch.cat(chunks or [self._buffers[SCORED][name][0][:0]])

    def get_combined_column(self, name: str) -> Tensor:
        """Returns the FITTED rows followed by the SCORED rows."""
        return torch.cat([self.get_column(FITTED, name), self.get_column(SCORED, name)])

    def get_gallery_mask(self) -> Tensor:
        """Returns the [N] `gallery` label, or else a mask of each person's most frontal image."""
        if "gallery" in self._buffers[SCORED]:
            return self.get_column(SCORED, "gallery")
        return _mark_most_frontal(self.get_column(SCORED, "person"), self.get_column(SCORED, "yaw"))


def _mark_most_frontal(person: Tensor, yaw: Tensor) -> Tensor:
    order = yaw.abs().argsort(stable=True)
    first_indices = np.unique(person[order].numpy(), return_index=True)[1]
    return torch.zeros(len(person), dtype=torch.bool).index_fill_(0, order[first_indices], True)


def get_recognition_labels(batch: Any) -> Columns:
    """Returns those of `person`, `yaw` and `gallery` that the batch has."""
    return {name: batch[name] for name in ("person", "yaw", "gallery") if name in batch}
