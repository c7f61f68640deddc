"""The two stages of training (Sec. 4.1), and the learning rate and sigma over them."""

import math
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, EarlyStopping, ModelCheckpoint
from lightning.pytorch.callbacks.early_stopping import EarlyStoppingReason

from faceparts.methods.base import MONITOR
from faceparts.methods.optimization import compute_lr_multiplier

_MIN_IMPROVEMENT = 1e-3  # of the validation loss
_CONVERGED = EarlyStoppingReason.PATIENCE_EXHAUSTED, EarlyStoppingReason.STOPPING_THRESHOLD
_STATE = "pretrained", "converged_step", "best_loss", "stalled_epochs"


class TwoStageSchedule(Callback):
    """Divides the trainer's steps between the autoencoder alone and the autoencoder with the TPM.

    Args:
        stage_two_fraction: Stage 2's fraction of the steps. The rest is the limit on stage 1.
        patience: Stage 1 ends early after this many validations with no improvement.
        initial_sigma: Eq. 5's standard deviation at the first step.
        final_sigma: Its value from halfway on.

    Attributes:
        pretrained: Set it before `fit` to skip stage 1, for an autoencoder that is trained already.
        stage: That of the step in progress, or between steps of the last one.
    """

    def __init__(
        self, stage_two_fraction: float, patience: int, initial_sigma: float, final_sigma: float
    ) -> None:
        self.stage_two_fraction, self.patience = stage_two_fraction, patience
        self.initial_sigma, self.final_sigma = initial_sigma, final_sigma
        self.pretrained = False
        self.total_steps = 0
        self._reset()

    def _reset(self) -> None:
        self.stage = 1
        self.converged_step: int | None = None
        self.best_loss, self.stalled_epochs = math.inf, 0

    @property
    def stage_two_steps(self) -> int:
        return max(round(self.stage_two_fraction * self.total_steps), self.pretrained)

    @property
    def switch_step(self) -> int:
        """The first step of stage 2."""
        if self.pretrained:
            return 0
        return self.converged_step or max(self.total_steps - self.stage_two_steps, 1)

    @property
    def end_step(self) -> int:
        """The step count at which training stops."""
        return self.switch_step + self.stage_two_steps

    def compute_lr_multiplier(self, step: int) -> float:
        """Stage 2 always takes the end of the curve, so it anneals after an early switch too."""
        skipped_steps = max(self.total_steps - self.end_step, 0) if step >= self.switch_step else 0
        return compute_lr_multiplier(step + skipped_steps, self.total_steps)

    def compute_sigma(self, step: int) -> float:
        """Decays geometrically over the first half of training."""
        is_settled = self.stage == 2 or not self.total_steps
        progress = 1.0 if is_settled else min(2 * step / self.total_steps, 1)
        return float(self.initial_sigma * (self.final_sigma / self.initial_sigma) ** progress)

    def compute_loss_ramp(self, step: int) -> float:
        """Rises from 0 to 1 over the second quarter of training, for a loss that must start late."""
        if self.stage == 2:
            return 1.0
        return min(max(4 * step / max(self.total_steps, 1) - 1, 0), 1)

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _STATE}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for name in _STATE:
            setattr(self, name, state_dict[name])

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit" and trainer.global_step == 0:
            self._reset()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.global_step:  # the checkpoint may have been saved just before either decision
            self.stage = 2 if trainer.global_step > self.switch_step else 1
            self.convert_early_stop(trainer)
        self._stop_if_finished(trainer)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        previous, self.stage = self.stage, 2 if trainer.global_step >= self.switch_step else 1
        if self.stage > previous:
            _reset_best_scores(trainer)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._stop_if_finished(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking and self.stage == 1:
            self._check_convergence(trainer)
            self.convert_early_stop(trainer)
            self._stop_if_finished(trainer)  # if stage 2 has no steps

    def convert_early_stop(self, trainer: Trainer) -> None:
        """Makes an EarlyStopping that fired in stage 1 start stage 2, rather than end the run."""
        stoppers = trainer.early_stopping_callbacks
        if self.stage == 1 and any(stopper.stopping_reason in _CONVERGED for stopper in stoppers):
            self.converged_step = min(trainer.global_step, self.switch_step)
            trainer.should_stop = False
            self._stop_if_finished(trainer)

    def _check_convergence(self, trainer: Trainer) -> None:
        # While sigma is still shrinking, a flat loss does not show convergence.
        if 2 * trainer.global_step < self.total_steps:
            return
        if MONITOR not in trainer.callback_metrics:  # several validation loaders each have theirs
            return
        loss = trainer.strategy.broadcast(float(trainer.callback_metrics[MONITOR]))
        has_improved = loss < self.best_loss - _MIN_IMPROVEMENT
        self.stalled_epochs = 0 if has_improved else self.stalled_epochs + 1
        self.best_loss = min(self.best_loss, loss)
        if self.stalled_epochs >= self.patience:
            self.converged_step = trainer.global_step

    def _stop_if_finished(self, trainer: Trainer) -> None:
        if trainer.global_step >= self.end_step:
            trainer.should_stop = True


class EarlyStopHandler(Checkpoint):
    """Calls `convert_early_stop` at the end of an epoch.

    It derives from Checkpoint because there Lightning calls only those after an EarlyStopping.
    """

    def __init__(self, schedule: TwoStageSchedule) -> None:
        self.schedule = schedule

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.schedule.convert_early_stop(trainer)


def _reset_best_scores(trainer: Trainer) -> None:
    """Stage 2 adds terms to the loss, so stage 1's best score would never be beaten."""
    for stopper in trainer.early_stopping_callbacks:
        stopper.best_score, stopper.wait_count = _get_worst_score(stopper), 0
        stopper.stopped_epoch, stopper.stopping_reason = 0, EarlyStoppingReason.NOT_STOPPED
    for saver in trainer.checkpoint_callbacks:
        if isinstance(saver, ModelCheckpoint):
            saver.best_k_models = dict.fromkeys(saver.best_k_models, _get_worst_score(saver))


def _get_worst_score(callback: EarlyStopping | ModelCheckpoint) -> torch.Tensor:
    return torch.tensor(math.inf if callback.mode == "min" else -math.inf)
