"""The callbacks of every `fit`: seeding, validation of the last step, and progress."""

import logging
import sys
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import RichProgressBar

from faceparts.methods.base import MONITOR
from faceparts.training.stages import get_stage

_PROGRESS_METRICS = ("train/loss", MONITOR, "val/nme", "val/rank1")

log = logging.getLogger(__name__)


class ReseedEachEpoch(Callback):
    """Seeds torch from the seed, the epoch and the rank alone, so that resuming is exact."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        sequence = np.random.SeedSequence([self.seed, trainer.current_epoch, trainer.global_rank])
        torch.manual_seed(int(sequence.generate_state(1)[0]))


class ValidateLastStep(Callback):
    """Makes Lightning log and validate the last step, even if it falls between their intervals.

    Lightning does so only for a step at which `should_stop` is set.
    """

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        trainer.should_stop |= trainer.global_step >= trainer.estimated_stepping_batches
        if trainer.should_stop and trainer.check_val_every_n_epoch:
            trainer.check_val_every_n_epoch = 1


def _format_metrics(trainer: Trainer, module: LightningModule) -> dict[str, str]:
    metrics, stage = trainer.callback_metrics, get_stage(module)
    formatted = {key: f"{float(metrics[key]):.3f}" for key in _PROGRESS_METRICS if key in metrics}
    return {"stage": str(stage)} | formatted if stage else formatted


def _format_epoch(trainer: Trainer) -> str:
    total = f"/{trainer.max_epochs}" if (trainer.max_epochs or 0) > 0 else ""
    return f"Epoch {trainer.current_epoch + 1}{total}"


class _EpochProgressBar(RichProgressBar):
    """Shows the main metrics, and counts epochs from 1."""

    def get_metrics(self, trainer: Trainer, pl_module: LightningModule) -> dict[str, Any]:
        return _format_metrics(trainer, pl_module)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_epoch_start(trainer, pl_module)
        if self.progress is not None and self.train_progress_bar_id is not None:
            # Padded to the width of the validation bar's label, or the bars would shift.
            label = _format_epoch(trainer).ljust(len(self.validation_description))
            self.progress.update(self.train_progress_bar_id, description=label, refresh=True)


class _EpochProgressLog(Callback):
    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        metrics = (f"{name} {value}" for name, value in _format_metrics(trainer, pl_module).items())
        log.info("%s", "  ".join([_format_epoch(trainer), *metrics]))


def build_progress_callback() -> Callback:
    """Returns a progress bar on a terminal, and otherwise a callback that logs a line per epoch."""
    return _EpochProgressBar(refresh_rate=4) if sys.stdout.isatty() else _EpochProgressLog()
