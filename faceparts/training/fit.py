"""Starts a training run, or resumes an unfinished one."""

import logging
import os
import tempfile
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Literal

from lightning import Callback, Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException

from faceparts.errors import UserError
from faceparts.io.checkpoints import KEY
from faceparts.training import checkpoints, devices, warm_start
from faceparts.training.callbacks import ReseedEachEpoch, ValidateLastStep, build_progress_callback
from faceparts.training.checkpointing import AtomicCheckpointIO, RunCheckpoint
from faceparts.training.experiment import Experiment
from faceparts.training.loggers import MetricsFileLogger, open_wandb_loggers
from faceparts.training.resume import add_run_config, has_same_data, require_same_run
from faceparts.training.run_directory import DEFAULT_RUNS_DIRECTORY, RunDirectory
from faceparts.training.trainer import (
    RequireMonitoredMetrics,
    ResumeAtEpochBoundary,
    require_step_budget,
    require_usable_weight_averaging,
    require_validation_interval,
    translate_trainer_errors,
)

# Passes rank 0's run directory to the other ranks, which DDP starts with the same command line.
_RUN_DIRECTORY_VARIABLE = "FACEPARTS_RUN_DIR"
_SIGTERM_EXIT_STATUS = 143

log = logging.getLogger(__name__)

FitStatus = Literal["finished", "already_finished", "stopped_early", "fast_dev_run"]


@dataclass(frozen=True)
class FitResult:
    """How `fit` ended. `run` is None after `fast_dev_run`, which saves nothing."""

    status: FitStatus
    run: RunDirectory | None = None


def fit(argv: Sequence[str]) -> FitResult | None:
    """Runs `faceparts fit` with the arguments `argv`.

    Returns:
        The result on rank 0, and None on every other rank.
    """
    experiment = warm_start.build_experiment(add_run_config(argv))
    config = experiment.dump_config()
    require_step_budget(config["trainer"])
    trainer = experiment.build_trainer([], logger=False)  # only to validate its settings
    require_usable_weight_averaging(trainer, experiment.model)
    devices.limit_threads_per_rank(trainer)
    is_rank_zero = devices.is_rank_zero()
    if not is_rank_zero:
        logging.getLogger("faceparts").setLevel(logging.WARNING)
    if config["trainer"]["fast_dev_run"]:
        _run_without_saving(experiment)
        return FitResult("fast_dev_run") if is_rank_zero else None
    interval = config["trainer"]["val_check_interval"]
    require_validation_interval(trainer, interval, experiment.datamodule.steps_per_epoch)

    if run := _get_requested_run(experiment.config.run_dir, trainer):
        # Every rank checks, since one that continued alone would wait for the others indefinitely.
        require_same_run(run, experiment, config)
        if run.is_finished:
            return FitResult("already_finished", run) if is_rank_zero else None
    parent_directory = DEFAULT_RUNS_DIRECTORY / experiment.command_line.recipe_name
    run = run or _find_unfinished_run(parent_directory, experiment, config)
    is_resuming = run is not None and run.get_checkpoint_path("last").exists()
    start_path = None if is_resuming else warm_start.load_start_weights(experiment)
    experiment.datamodule.prepare_data()  # first, so that invalid data leave no run directory
    run = run or _create_run(parent_directory)
    with run.lock() if is_rank_zero else nullcontext():
        if is_rank_zero:  # another `fit` may have written here before the lock was acquired
            require_same_run(run, experiment, config)
            if run.is_finished:
                return FitResult("already_finished", run)
        os.environ[_RUN_DIRECTORY_VARIABLE] = str(run.path)
        try:
            status = _train(experiment, run, config, start_path)
        except SIGTERMException:  # uncaught, it exits with status 0
            log.warning("Stopped by SIGTERM. The same command resumes from the last whole epoch.")
            raise SystemExit(_SIGTERM_EXIT_STATUS) from None
    return FitResult(status, run) if is_rank_zero else None


def _get_requested_run(run_dir: str | None, trainer: Trainer) -> RunDirectory | None:
    """Returns the directory that `--run_dir` or rank 0 has chosen, if there is one."""
    if run_dir:
        return RunDirectory(Path(run_dir).expanduser())
    if not devices.is_rank_zero() and _RUN_DIRECTORY_VARIABLE in os.environ:
        return RunDirectory(Path(os.environ[_RUN_DIRECTORY_VARIABLE]))
    cluster = getattr(trainer.strategy, "cluster_environment", None)
    if not devices.is_rank_zero() or (cluster and cluster.creates_processes_externally):
        raise UserError("Processes that a cluster or torchrun starts need a --run_dir to share.")
    return None


def _find_unfinished_run(
    parent_directory: Path, experiment: Experiment, config: dict[str, Any]
) -> RunDirectory | None:
    """Returns the newest unfinished, unlocked run that has the same settings and data."""
    method = experiment.model.method
    for path in sorted(parent_directory.glob("*/config.yaml"), reverse=True):
        run = RunDirectory(path.parent)
        with suppress(UserError):  # the directory holds something else
            if run.is_finished or run.describe_differences(config, method):
                continue
            run.require_no_user_files(config, method)
            if not run.is_locked() and has_same_data(run, experiment.datamodule):
                return run
    return None


def _create_run(parent_directory: Path) -> RunDirectory:
    timestamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    parent_directory.mkdir(parents=True, exist_ok=True)
    for index in count():
        path = parent_directory / (f"{timestamp}_{index}" if index else timestamp)
        with suppress(FileExistsError):  # a sweep starts several runs in one second
            path.mkdir()
            break
    return RunDirectory(path)


def _run_without_saving(experiment: Experiment) -> None:
    """Runs `fast_dev_run`, which must leave nothing that could be mistaken for a run."""
    warm_start.load_start_weights(experiment)
    with tempfile.TemporaryDirectory() as directory, translate_trainer_errors():
        trainer = experiment.build_trainer([], logger=False, default_root_dir=directory)
        trainer.fit(experiment.model, datamodule=experiment.datamodule)


def _train(
    experiment: Experiment, run: RunDirectory, config: dict[str, Any], start_path: Path | None
) -> FitStatus:
    resumed_step, run_checkpoint = 0, RunCheckpoint(run)
    callbacks: list[Callback] = [
        ResumeAtEpochBoundary(),
        ReseedEachEpoch(int(config["seed_everything"])),
        ValidateLastStep(),
        # It precedes the first checkpoint, after which the run's settings cannot change.
        RequireMonitoredMetrics(experiment.get_user_objects("callbacks")),
        run_checkpoint,
    ]
    if run.get_checkpoint_path("last").exists():
        start_path = run.get_checkpoint_path("last")
        resumed_step = checkpoints.read_checkpoint(start_path)[KEY]["steps"]
        log.info("Resuming %s from step %d.", run.path, resumed_step)
    elif start_path:
        callbacks += [warm_start.RequireReachableBudget(), warm_start.KeepLearningRates()]
    if config["trainer"]["enable_progress_bar"] is not False:
        callbacks.append(build_progress_callback())
    metrics_logger = MetricsFileLogger(run, resumed_step)
    if devices.is_rank_zero():
        run.write_config(config)
        if not run.metrics_path.exists():
            metrics_logger.write()  # marks the config as a run's, even if the first epoch fails
    with open_wandb_loggers(experiment.config_init.wandb, run.path, config, "fit") as loggers:
        trainer = experiment.build_trainer(
            callbacks,
            logger=[metrics_logger, *loggers],
            plugins=[AtomicCheckpointIO()],
            default_root_dir=run.path,
        )
        hardware = devices.describe_hardware(trainer)
        log.info("Training %s on %s, in %s.", experiment.method, hardware, run.path)
        with translate_trainer_errors(), warm_start.explain_restore_errors(trainer):
            trainer.fit(
                experiment.model, experiment.datamodule, ckpt_path=start_path, weights_only=True
            )
    if run_checkpoint.stopped_early:
        return "stopped_early"
    if trainer.is_global_zero:
        if not run.get_checkpoint_path("best").exists():
            raise UserError(
                "No step was trained, so there is no checkpoint. Raise --trainer.max_epochs."
            )
        run.mark_finished(trainer.global_step)
    return "finished"
