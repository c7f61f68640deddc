"""Fits the landmark probe that `predict` applies: that of `nme_points`, with a small ridge term."""

from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from faceparts.evaluation.linear_probe import MIN_SAMPLE_COUNT, LinearProbe, get_probe_positions
from faceparts.evaluation.scores import SCORED
from faceparts.types import Parts, get_landmark_counts

# As a fraction of the image size. It regularizes a fit on few faces, and improves transfer.
_POSITION_NOISE = 0.003


class ProbeFittingCallback(Callback):
    """Fits a linear probe from the keypoints to the landmarks during a test: five of a set of 68.

    Attributes:
        probe: The fitted probe, or None if too few faces have landmarks.
    """

    def __init__(self) -> None:
        self.probe: LinearProbe | None = None
        self._samples: list[tuple[Tensor, Tensor]] = []

    def on_test_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if "maps" not in outputs or not (landmark_counts := get_landmark_counts(batch)):
            return
        if dataloader_idx != SCORED or trainer.datamodule.cross_validated:  # type: ignore[attr-defined]
            landmarks = batch[f"landmarks_{landmark_counts[0]}"]
            positions = get_probe_positions(Parts(**outputs))
            is_labelled = landmarks.isfinite().all(2).any(1)
            self._samples.append((positions[is_labelled].cpu(), landmarks[is_labelled].cpu()))

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if sum(len(positions) for positions, _ in self._samples) >= MIN_SAMPLE_COUNT:
            positions, landmarks = map(torch.cat, zip(*self._samples, strict=True))
            noise = _POSITION_NOISE * trainer.datamodule.image_size  # type: ignore[attr-defined]
            self.probe = LinearProbe.fit(positions, landmarks, noise)
