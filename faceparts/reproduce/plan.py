"""Trains and tests each run that a table needs, or reuses it. `fit` resumes an interrupted one."""

import hashlib
import json
import logging
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from faceparts.errors import UnavailableError, UserError
from faceparts.io.cells import flatten_dict
from faceparts.io.configs import find_config, read_config
from faceparts.io.plugins import is_import_path
from faceparts.methods import resolve_module_class
from faceparts.reproduce.specs import Row, Spec
from faceparts.training import checkpoints, code_digests, results
from faceparts.training.command_line import CommandLine
from faceparts.training.experiment import Experiment
from faceparts.training.run_directory import (
    NON_TRAINING_KEY_PREFIXES,
    START_CHECKPOINT_KEYS,
    RunDirectory,
)
from faceparts.training.test import build_test_metadata, open_checkpoint

# Settings that may name the user's code. A checkpoint imports nothing, so `test` needs them again.
IMPORTABLE_SETTINGS = ("method", "data.dataset", "model.encoder", "model.grouping")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """The options of `faceparts reproduce`."""

    name: str
    out: Path | None
    dataset: str | None
    root: str | None
    test_dataset: str | None
    test_root: str | None
    seeds: list[int] | None
    folds: list[int] | None
    runs: Path
    run_dir: list[Path] | None  # finished runs to report on, in place of training
    fit_arguments: list[str]


@dataclass(frozen=True)
class TestedRun:
    """A finished run with its results, and the arguments of `test` that produced them."""

    directory: RunDirectory
    results: dict[str, Any]
    test_arguments: list[str]


def format_flags(settings: dict[str, Any]) -> list[str]:
    """Formats settings by dotted name as command-line arguments."""
    return [f"--{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in settings.items()]


def _format_data_flags(dataset: str | None, root: str | None) -> list[str]:
    root = root and os.path.abspath(os.path.expanduser(root))
    return format_flags({k: v for k, v in (("data.dataset", dataset), ("data.root", root)) if v})


def build_transfer_arguments(request: Request, training_data: dict[str, Any]) -> list[str]:
    """Returns the arguments that select a transfer's test data.

    The default is Multi-PIE after training on BP4D, and London otherwise.

    Args:
        request: The command's options.
        training_data: The `data` settings of the run.
    """
    default_dataset = "multipie" if training_data["dataset"] == "bp4d" else "london"
    dataset = request.test_dataset or default_dataset
    if not request.test_root and dataset != "rendered":
        raise UserError(
            f"{request.name} tests on {dataset}. Give its directory as --test_root "
            "(make: TEST_ROOT=)."
        )
    arguments = _format_data_flags(dataset, request.test_root)
    if arguments == _format_data_flags(training_data["dataset"], training_data["root"]):
        raise UserError(f"{request.name} needs two data sets, but both are {dataset}.")
    return arguments


def _compute_digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:8]


def _run_command(*arguments: str) -> None:
    """Runs a command in a subprocess, which frees its memory and lets `fit` start other ranks.

    Its messages go through this process's logger. The scores that `test` prints are in the report.
    """
    with subprocess.Popen(
        [sys.executable, "-m", "faceparts", *arguments],
        stdout=subprocess.DEVNULL if arguments[0] == "test" else None,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    ) as process:
        try:
            for line in process.stderr or ():
                log.info("%s", line.rstrip())
            status = process.wait()
        finally:
            process.terminate()  # on an interrupt, leave no process that holds its run's lock
    if status == UnavailableError.status:
        raise UnavailableError(
            "It needs a backbone or labels that were not available; the log says which."
        )
    if status:
        raise UserError(
            f"`faceparts {arguments[0]}` exited with status {status}. Repeat the command to resume."
        )


def build_fit_arguments(request: Request, spec: Spec, row: Row) -> list[str]:
    """Returns the arguments of a row's `fit`, apart from the seed and the run directory.

    The command line overrides the row, which overrides the table. The exception is the data, for
    which the row overrides the command line.
    """
    overrides = [
        *format_flags(spec.set),
        *_format_data_flags(request.dataset, request.root),
        *format_flags(row.settings),
        *request.fit_arguments,
    ]
    if not row.config:
        return overrides
    config_path = find_config(row.config)
    config = flatten_dict(read_config(config_path), ".")
    arguments = [f"--config={config_path}", *overrides]
    if _is_other_method(CommandLine(arguments).method, config.get("method")):
        # The config's model settings belong to its own method. The protocol is shared.
        shared = {k: v for k, v in config.items() if k.startswith(("data.", "trainer.", "wandb."))}
        return [*format_flags(shared), *overrides]
    return arguments


def _is_other_method(method: str, config_method: str | None) -> bool:
    """Returns whether the config is for a built-in method from which `method` does not derive."""
    if not config_method or is_import_path(config_method):
        return False
    return not issubclass(resolve_module_class(method), resolve_module_class(config_method))


def build_experiment(request: Request, spec: Spec, row: Row) -> Experiment:
    return Experiment("fit", build_fit_arguments(request, spec, row))


def validate_row(request: Request, spec: Spec, row: Row) -> None:
    """Raises UserError if the row's settings, or a transfer's test data, are invalid."""
    experiment = build_experiment(request, spec, row)
    if spec.transfer:
        build_transfer_arguments(request, experiment.datamodule.settings)


def _get_parent_directory(request: Request, experiment: Experiment, name: str) -> Path:
    """Names the runs' directory by a digest of the settings, data, code and initial weights.

    Tables therefore share their runs, and never reuse a stale one.
    """
    datamodule = experiment.datamodule
    settings = {
        key: value
        for key, value in flatten_dict(experiment.dump_config(), ".").items()
        if not key.startswith((*NON_TRAINING_KEY_PREFIXES, "seed_everything"))
    }
    sources = filter(
        None, (experiment.config[key] for key in ("ckpt_path", *START_CHECKPOINT_KEYS))
    )
    digest = _compute_digest(
        settings,
        datamodule.crops.data_hash,
        code_digests.compute_code_digest(settings.values()),
        [
            code_digests.compute_file_digest(checkpoints.locate_checkpoint(source))
            for source in sources
        ],
    )
    return request.runs / f"{datamodule.dataset}/{name}-{digest}".replace(":", ".")


def ensure_run(request: Request, spec: Spec, row: Row, seed: int) -> TestedRun:
    """Returns a row's run for `seed`, after training and testing it if it is missing."""
    experiment = build_experiment(request, spec, row)
    fit_arguments = build_fit_arguments(request, spec, row)
    parent_directory = _get_parent_directory(
        request, experiment, CommandLine(fit_arguments).recipe_name
    )
    config = flatten_dict(experiment.dump_config(), ".")
    test_arguments = format_flags(
        {key: config[key] for key in IMPORTABLE_SETTINGS if is_import_path(config.get(key))}
    )
    if spec.transfer:
        test_arguments += build_transfer_arguments(request, experiment.datamodule.settings)
        file_name = f"results-transfer-{_compute_digest(test_arguments)}.json"
    else:
        # The data may have moved since the run.
        test_arguments += _format_data_flags(None, experiment.datamodule.root)
        file_name = "results.json"
    run = RunDirectory(parent_directory / f"seed{seed}")
    if not run.is_finished:
        log.info("Training %s, seed %d", row.name, seed)
        _run_command("fit", *fit_arguments, f"--seed_everything={seed}", f"--run_dir={run.path}")
    if not run.is_finished:
        raise UserError(f"The run in {run.path} is unfinished. Repeat the command to resume.")
    return _ensure_results(run, test_arguments, run.path / file_name)


def load_user_run(
    request: Request,
    spec: Spec,
    run: RunDirectory,
    import_paths: dict[str, str],
    results_path: Path,
) -> TestedRun:
    """Returns a --run_dir run with current results, and leaves its own results unchanged.

    Args:
        request: The command's options.
        spec: The table.
        run: A finished run.
        import_paths: The settings that name the user's code, by dotted name.
        results_path: Where new results are written, if the run's own are missing or stale.
    """
    if spec.transfer:
        data_arguments = build_transfer_arguments(request, run.read_settings()["data"])
    else:
        data_arguments = _format_data_flags(request.dataset, request.root)
    arguments = [*format_flags(import_paths), *data_arguments, *request.fit_arguments]
    if scores := _read_current_results(run, arguments, run.path / "results.json"):
        return TestedRun(run, scores, arguments)
    return _ensure_results(run, [*arguments, "--wandb.mode=disabled"], results_path)


def _read_current_results(
    run: RunDirectory, arguments: list[str], path: Path
) -> results.Results | None:
    """Returns the results at `path`, unless `test` with `arguments` could give different ones."""
    if (stored := results.read(path)) is None:
        return None
    expected = build_test_metadata(*open_checkpoint([f"--run_dir={run.path}", *arguments]))
    has_same_inputs = results.compute_input_digest(stored) == results.compute_input_digest(expected)
    return stored if has_same_inputs and stored.get("code") == expected["code"] else None


def _ensure_results(run: RunDirectory, arguments: list[str], path: Path) -> TestedRun:
    if (scores := _read_current_results(run, arguments, path)) is None:
        log.info("Testing %s", run.path)
        if results.read(path):  # stale results; `test` refuses to replace any other file
            path.unlink()
        _run_command("test", f"--run_dir={run.path}", f"--out={path}", *arguments)
        scores = json.loads(path.read_bytes())
    for note in scores["notes"]:
        log.info("Note: %s", note)
    return TestedRun(run, scores, arguments)
