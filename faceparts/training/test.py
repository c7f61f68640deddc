"""Scores a checkpoint on people whom it was not trained on."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from faceparts.errors import UserError
from faceparts.evaluation.probe_fitting import ProbeFittingCallback
from faceparts.evaluation.scores import Evaluation, Scores
from faceparts.io.checkpoints import KEY, Checkpoint, compute_weights_digest, require_builtin_class
from faceparts.io.plugins import is_import_path
from faceparts.training import checkpoints, code_digests, devices, landmark_probe, results
from faceparts.training.command_line import CommandLine
from faceparts.training.experiment import Experiment, select_stored_settings
from faceparts.training.loggers import open_wandb_loggers
from faceparts.training.run_directory import RunDirectory
from faceparts.training.trainer import get_callbacks, translate_trainer_errors

_SCORE_CHANGING_TRAINER_KEYS = ("precision", "limit_test_batches", "fast_dev_run")
# `backend` changes no score, and `score_on` has its own part in the file's name.
_IGNORED_KEYS = ("backend", "score_on")
_LEAK_GUARD_NOTE = (
    "The leak guard could not run, since the checkpoint has no digests of some of its training "
    "data. The scored people may have been trained on."
)

log = logging.getLogger(__name__)


def open_checkpoint(argv: Sequence[str]) -> tuple[Experiment, Path, Checkpoint]:
    """Restores the module that the arguments of `test` name.

    Returns:
        The experiment with the trained module and its data, the checkpoint's path, and its contents.
    """
    command_line = CommandLine(argv)
    run_dir, ckpt_path = map(command_line.get_setting, ("run_dir", "ckpt_path"))
    if run_dir and ckpt_path:
        raise UserError("Set --run_dir or --ckpt_path, not both.")
    path = checkpoints.locate_checkpoint(run_dir or ckpt_path)
    checkpoint = checkpoints.read_checkpoint(path)
    # The shipped weights' photos are not installed, so by default they are scored on rendered faces.
    names_data = any(map(command_line.get_setting, ("data.dataset", "data.root")))
    is_other_dataset = path == checkpoints.SHIPPED and not names_data
    record = select_stored_settings(checkpoint[KEY], path, command_line, is_other_dataset)
    if not is_import_path(command_line.get_setting("method")):
        require_builtin_class(record)
    experiment = Experiment("test", argv, record)
    experiment.model.restore_checkpoint(checkpoint)
    experiment.datamodule.restore_split(record)  # a config may have reset the stored layout
    return experiment, path, checkpoint


def build_test_metadata(
    experiment: Experiment, path: Path, checkpoint: Checkpoint
) -> results.Results:
    """Returns every entry of the results file except the scores."""
    record, model, data = checkpoint[KEY], experiment.model, experiment.datamodule
    trainer = experiment.config.trainer
    trainer_settings = {key: trainer[key] for key in _SCORE_CHANGING_TRAINER_KEYS if trainer[key]}
    can_verify = data.can_verify_unseen(record["trained_on"])
    metadata: results.Results = results.build_metadata(model.method, data, record["seed"]) | {
        "leak_guard_ran": can_verify,
        "unseen_people": can_verify and data.crops.identities_known,
        "code": code_digests.compute_code_digest(
            [experiment.method, data.dataset, dict(model.hparams)]
        ),
        "checkpoint": {
            "file": path.name,
            "weights": compute_weights_digest(checkpoint),
            "steps": record["steps"],
            "class": record["class"],
        },
    }
    metadata["settings"] |= {"model": dict(model.hparams), "trainer": trainer_settings}
    return metadata


def test(argv: Sequence[str]) -> tuple[results.Results, Path]:
    """Runs `faceparts test` with the arguments `argv`.

    Returns:
        The results, and the path that they may be written to.
    """
    experiment, path, checkpoint = open_checkpoint(argv)
    record, model, data = checkpoint[KEY], experiment.model, experiment.datamodule
    data.require_unseen(record["trained_on"])  # before a logger starts
    config = experiment.dump_config()
    metadata = build_test_metadata(experiment, path, checkpoint)
    output_path = _choose_results_path(path, record, metadata, experiment.config.out)

    probe_fitting, wandb_options = ProbeFittingCallback(), experiment.config_init.wandb
    with open_wandb_loggers(wandb_options, output_path.parent, config, "test") as loggers:
        # One device, so that no sample is padded or counted twice.
        trainer = experiment.build_trainer(
            [probe_fitting], devices=1, num_nodes=1, strategy="auto", logger=loggers
        )
        log.info("Scoring %s on %s ...", path, devices.describe_hardware(trainer))
        with translate_trainer_errors():
            trainer.test(model, datamodule=data, verbose=False)
    scores = Scores()
    for evaluation in get_callbacks(trainer, Evaluation):
        scores.update(evaluation.scores)
    if not metadata["leak_guard_ran"]:
        scores.notes.append(_LEAK_GUARD_NOTE)
    if probe_fitting.probe and not _has_other_model_settings(metadata, record):
        training_data = {"dataset": None, "root": None} | record["data"]  # a DataLoader has neither
        is_training_data = not _settings_differ(data.settings, training_data)
        landmark_probe.save_probe(
            probe_fitting.probe, path, checkpoint, data.dataset, is_training_data
        )
    return metadata | vars(scores), output_path


def _choose_results_path(
    checkpoint_path: Path,
    record: dict[str, Any],
    metadata: results.Results,
    requested_path: str | None,
) -> Path:
    """Reserves the plain name results.json for the checkpoint's own data and settings."""
    hash_key = "data_hash" if record["data_hash"] else "split"  # format 1 has no data_hash
    is_own_data = (
        metadata["dataset"] == record["data"].get("dataset")
        and metadata[hash_key] == record[hash_key]
    )
    has_other_settings = _has_other_model_settings(metadata, record) or (
        is_own_data and _settings_differ(metadata["settings"]["data"], record["data"])
    )
    name_parts = ["results"]
    if not is_own_data:
        name_parts.append(metadata["dataset"].replace(":", "."))
    if metadata["scored_on"] == "val":
        name_parts.append("val")
    if has_other_settings:
        name_parts.append(results.compute_input_digest(metadata))

    run = RunDirectory(checkpoint_path.resolve().parent.parent)
    is_run_best = run.is_finished and checkpoint_path.resolve() == run.get_checkpoint_path("best")
    if is_run_best:
        directory = Path(os.path.relpath(run.path))
    else:
        is_shipped = checkpoint_path.parent == checkpoints.SHIPPED.parent
        directory = Path() if is_shipped else checkpoint_path.parent
    default_path = directory / f"{'-'.join(name_parts)}.json"
    is_run_result = is_run_best and is_own_data and not has_other_settings
    return results.choose_output_path(metadata, default_path, requested_path, is_run_result)


def _has_other_model_settings(metadata: results.Results, record: dict[str, Any]) -> bool:
    """Returns whether the test runs the model otherwise than with its stored settings."""
    settings, stored = metadata["settings"], record["model"] | record["own_settings"]
    return bool(settings["trainer"]) or _settings_differ(settings["model"], stored)


def _settings_differ(settings: dict[str, Any], stored: dict[str, Any]) -> bool:
    return any(stored.get(k, v) != v for k, v in settings.items() if k not in _IGNORED_KEYS)
