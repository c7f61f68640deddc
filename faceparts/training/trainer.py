"""The Trainer that the commands build, and the checks of its settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Checkpoint, EarlyStopping, StochasticWeightAveraging

from faceparts.errors import UserError
from faceparts.training.stages import get_stage


class ResumableTrainer(Trainer):
    """Lightning's Trainer, which also resumes exactly when `max_steps` is set."""

    # With `max_steps`, Lightning takes every checkpoint for one from the middle of an epoch, and
    # enters the saved epoch again although it had ended. No option changes that, so the limit reads
    # as unset from the restoration of the step counter until training starts. The loops enforce
    # their own copy of it.
    is_restoring = False

    @property
    def max_steps(self) -> int:
        return -1 if self.is_restoring and self.global_step else super().max_steps


class ResumeAtEpochBoundary(Callback):
    """Tells a ResumableTrainer when it is restoring. It must be the first callback."""

    def on_fit_start(self, trainer: Any, pl_module: LightningModule) -> None:
        trainer.is_restoring = True

    def on_train_start(self, trainer: Any, pl_module: LightningModule) -> None:
        trainer.is_restoring = False


def get_callbacks(trainer: Trainer, callback_class: type) -> list[Any]:
    """Returns the trainer's callbacks that are instances of `callback_class`."""
    return [c for c in trainer.callbacks if isinstance(c, callback_class)]  # type: ignore[attr-defined]


@contextmanager
def translate_trainer_errors(*error_classes: type[Exception]) -> Iterator[None]:
    """Raises Lightning's MisconfigurationException, and `error_classes`, as a one-line UserError."""
    error_classes = (MisconfigurationException, *error_classes)
    try:
        yield
    except error_classes as error:
        message = " ".join(str(error).split())
        raise UserError(f"A --trainer setting is invalid: {message}") from None


def require_step_budget(settings: dict[str, Any]) -> None:
    """Checks that the `trainer` section of a config allows a finite, positive number of steps."""
    for name in ("max_epochs", "max_steps", "limit_train_batches"):
        if settings[name] == 0:
            raise UserError(f"--trainer.{name} is 0, which allows no training step. Raise it.")
    if (settings["max_epochs"] or -1) < 0 and settings["max_steps"] < 0:
        raise UserError("The schedule needs an end. Set --trainer.max_epochs or max_steps above 0.")


def require_validation_interval(trainer: Trainer, interval: object, steps_per_epoch: int) -> None:
    """Checks `val_check_interval`, which Lightning rejects only after the run has started."""
    limit = trainer.limit_train_batches
    batch_count = min(
        limit if isinstance(limit, int) else int(limit * steps_per_epoch), steps_per_epoch
    )
    is_per_epoch = trainer.check_val_every_n_epoch is not None and trainer.limit_val_batches > 0
    if isinstance(interval, int) and is_per_epoch and interval > batch_count:
        raise UserError(
            f"--trainer.val_check_interval is {interval}, but an epoch has {batch_count} batches. "
            "Lower it, or set --trainer.check_val_every_n_epoch null to count across epochs."
        )


def require_usable_weight_averaging(trainer: Trainer, module: LightningModule) -> None:
    """Refuses StochasticWeightAveraging where no checkpoint would hold its average.

    It applies the average when training ends, or, for a module with batch normalization, in an
    extra epoch that a two-stage schedule never reaches.
    """
    if get_callbacks(trainer, StochasticWeightAveraging) and (
        get_stage(module) or not StochasticWeightAveraging.pl_module_contains_batch_norm(module)
    ):
        raise UserError(
            "StochasticWeightAveraging would apply its average only after the last checkpoint of "
            f"{type(module).__name__}. Use WeightAveraging."
        )


class RequireMonitoredMetrics(Checkpoint):
    """Reports an EarlyStopping whose metric is not logged, in place of its own RuntimeError.

    As a Checkpoint, it runs after the module's `on_train_epoch_end`, which may log the metric.
    """

    def __init__(self, callbacks: list[Callback]) -> None:
        self._stoppers = [c for c in callbacks if isinstance(c, EarlyStopping) and c.strict]
        for stopper in self._stoppers:
            stopper.strict = False
        self._has_validated = False

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._has_validated |= not trainer.sanity_checking

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.enable_validation and not self._has_validated:
            return
        for stopper in self._stoppers:
            if stopper.monitor not in trainer.callback_metrics:
                raise UserError(
                    f"--trainer.callbacks.monitor is {stopper.monitor!r}, but the logged metrics "
                    f"are: {', '.join(trainer.callback_metrics)}."
                )
