"""Decides whether a run directory holds the run that a command asks for."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from faceparts.data.datamodule import CropsDataModule
from faceparts.errors import UserError
from faceparts.io.checkpoints import KEY
from faceparts.training import checkpoints
from faceparts.training.command_line import CommandLine
from faceparts.training.experiment import Experiment
from faceparts.training.import_guard import can_load_run_config
from faceparts.training.run_directory import RunDirectory


def add_run_config(argv: Sequence[str]) -> list[str]:
    """Adds the run's own config to a command that has none, so that `fit --run_dir DIR` resumes."""
    command_line = CommandLine(argv)
    run_dir = command_line.get_setting("run_dir")
    if run_dir and not command_line.configs:
        run = RunDirectory(Path(run_dir).expanduser())
        if run.config_path.exists() and can_load_run_config(
            run.read_settings(), run.config_path, command_line
        ):
            # A time limit applies to one command, so the stored one is not inherited.
            return [f"--config={run.config_path}", "--trainer.max_time=null", *argv]
    return list(argv)


def has_same_data(run: RunDirectory, data: CropsDataModule) -> bool:
    """Compares the data with the run's by content, so they may have moved, and adopts its split."""
    if (path := run.find_latest_checkpoint()) is None:
        return True
    return data.restore_split(checkpoints.read_checkpoint(path)[KEY])


def require_same_run(run: RunDirectory, experiment: Experiment, config: dict[str, Any]) -> None:
    """Refuses a directory that holds another run, or files that this run would overwrite."""
    run.require_no_user_files(config, experiment.model.method)
    if not (run.is_finished or run.find_latest_checkpoint()):
        return  # nothing was learned yet, so a wrong setting can be fixed in the same directory
    if differences := run.describe_differences(config, experiment.model.method):
        raise UserError(
            f"The run in {run.path} has other settings: {'; '.join(differences)}. "
            "Repeat its settings, or use another --run_dir."
        )
    if not has_same_data(run, experiment.datamodule):
        raise UserError(
            f"The data have changed since {run.path} began: their images, labels or splits differ. "
            "Use another --run_dir."
        )
