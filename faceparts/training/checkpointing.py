"""Saves checkpoints at the end of each epoch, which is where a run resumes exactly."""

import math
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, Timer
from lightning.pytorch.plugins import CheckpointIO

from faceparts.errors import UserError
from faceparts.io.checkpoints import KEY, write_checkpoint
from faceparts.methods.base import MONITOR
from faceparts.training import checkpoints
from faceparts.training.loggers import MetricsFileLogger
from faceparts.training.run_directory import RunDirectory
from faceparts.training.stages import get_final_step, get_stage
from faceparts.training.trainer import get_callbacks

# Preferred to the loss where it is logged: the synthesis loss on unseen people plateaus long before
# their recognition does.
_RANK1 = "val/rank1"


class AtomicCheckpointIO(CheckpointIO):
    """Writes checkpoints atomically, and reads them safely and migrated.

    Lightning's own saves pass through the temporary directory, so they are not atomic across file
    systems.
    """

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        write_checkpoint(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return checkpoints.read_checkpoint(Path(path))

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


class RunCheckpoint(Checkpoint):
    """Saves last.ckpt and best.ckpt, and never replaces either with diverged weights.

    A two-stage method gets best.ckpt from its latest stage, and stage1.ckpt from its first.

    Attributes:
        stopped_early: Whether training stopped before it was complete, as by `max_time`.
    """

    def __init__(self, run: RunDirectory) -> None:
        self.run = run
        self.stopped_early = False
        self._cost_by_step: dict[int, float] = {}  # of the latest validation only
        self._best_score: list[float] = [0, math.inf]  # the negated stage, then the cost
        self._best_metric: str | None = None  # from which the cost in `_best_score` derives
        self._nan_probe: torch.Tensor | float = 0.0  # NaN once any loss was not finite

    def state_dict(self) -> dict[str, Any]:
        return {"best": self._best_score, "metric": self._best_metric}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # A run that starts from another run's checkpoint has no best score of its own yet.
        if not self.run.get_checkpoint_path("best").exists():
            return
        self._best_score = state_dict["best"]
        # A state without `metric` followed rank-1 wherever that was logged.
        has_rank1 = any(row.get(_RANK1) for row in self.run.read_history())
        self._best_metric = state_dict.get("metric", _RANK1 if has_rank1 else MONITOR)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        # Each invocation gets the whole of max_time, or a resumed run would stop at once.
        checkpoint.get("callbacks", {}).pop(Timer.__name__, None)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if outputs and "loss" in outputs:  # accumulated on the device, to avoid a sync per step
            self._nan_probe = self._nan_probe + 0 * outputs["loss"].detach()
        interval: int = trainer.log_every_n_steps  # type: ignore[attr-defined]
        if interval and trainer.global_step % interval == 0:
            self._require_finite(trainer, [])

    def _require_finite(self, trainer: Trainer, tensors: list[torch.Tensor]) -> None:
        """Stops the run on all ranks unless every training loss and all `tensors` are finite."""
        tensors = [torch.as_tensor(self._nan_probe), *tensors]
        is_finite = all(bool(tensor.isfinite().all()) for tensor in tensors)
        if not trainer.strategy.reduce_boolean_decision(is_finite, all=True):
            last = self.run.get_checkpoint_path("last")
            fallback = (
                f"The last finite checkpoint is {last}" if last.exists() else "No epoch had ended"
            )
            raise UserError(
                f"Training diverged: the loss or the weights are not finite by step "
                f"{trainer.global_step}. {fallback}. Try a lower learning rate."
            )

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        metrics = trainer.callback_metrics
        if trainer.sanity_checking or MONITOR not in metrics:
            return
        is_loss_finite = math.isfinite(metrics[MONITOR])
        metric = _RANK1 if _RANK1 in metrics and is_loss_finite else MONITOR
        if self._best_metric not in (None, metric) and is_loss_finite:
            self._best_score = [self._best_score[0], self._read_best_cost(metric)]
        self._best_metric = metric
        self._cost_by_step = {trainer.global_step: _to_cost(metric, float(metrics[metric]))}
        if not (trainer.is_last_batch or trainer.should_stop):  # otherwise the epoch's end is next
            self._save_if_best(trainer, pl_module)

    def _read_best_cost(self, metric: str) -> float:
        """Returns best.ckpt's cost under `metric`, for a resumed run that selected it by another."""
        path = self.run.get_checkpoint_path("best")
        if path.exists():
            # metrics.csv counts steps from 0.
            step = checkpoints.read_checkpoint(path)[KEY]["steps"] - 1
            for row in self.run.read_history():
                if int(row["step"]) == step and row.get(metric):
                    return _to_cost(metric, float(row[metric]))
        return math.inf

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.stopped_early = trainer.strategy.broadcast(_has_stopped_early(trainer, pl_module))
        if self.stopped_early and not trainer.is_last_batch:
            return
        for logger in trainer.loggers:
            if isinstance(logger, MetricsFileLogger):  # first, so that a kill loses no row
                logger.write()
        self._save_if_best(trainer, pl_module)
        if get_stage(pl_module) == 1:
            trainer.save_checkpoint(self.run.get_checkpoint_path("stage1"), weights_only=False)
        trainer.save_checkpoint(self.run.get_checkpoint_path("last"), weights_only=False)

    def _save_if_best(self, trainer: Trainer, module: LightningModule) -> None:
        """Weights without a validation count as best only until others in their stage have one."""
        weights = [value for value in module.state_dict().values() if torch.is_tensor(value)]
        self._require_finite(trainer, [torch.tensor([*self._cost_by_step.values()]), *weights])
        cost = self._cost_by_step.get(trainer.global_step, math.inf)
        score = [-(get_stage(module) or 1), cost]
        # Rank 0 decides, since all ranks must agree on whether to save.
        score, best_score = trainer.strategy.broadcast((score, self._best_score))
        if score <= best_score:
            self._best_score = score
            trainer.save_checkpoint(self.run.get_checkpoint_path("best"), weights_only=False)


def _to_cost(metric: str, value: float) -> float:
    """Returns a value that is lower for better weights."""
    return -value if metric == _RANK1 else value


def _has_stopped_early(trainer: Trainer, module: LightningModule) -> bool:
    """An EarlyStopping in the last stage completes a run. A timeout, or a stop in stage 1, does not."""
    if not trainer.should_stop or trainer.global_step >= get_final_step(module):
        return False
    remaining_times = [timer.time_remaining() for timer in get_callbacks(trainer, Timer)]
    has_timed_out = any(seconds is not None and seconds <= 0 for seconds in remaining_times)
    return has_timed_out or get_stage(module) == 1
