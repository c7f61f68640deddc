"""Finds runs, and reads each one's metrics with everything that determined them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from faceparts.errors import UserError
from faceparts.io.cells import flatten_dict
from faceparts.io.checkpoints import KEY
from faceparts.training import checkpoints, results
from faceparts.training.code_digests import compute_file_digest
from faceparts.training.run_directory import (
    NON_TRAINING_KEY_PREFIXES,
    START_CHECKPOINT_KEYS,
    RunDirectory,
)

SCORED_SPLIT_KEY, SCORED_DATA_KEY = "scored on", "data content"

_RESULTS_FILE_NAMES = ("results.json", "results-val.json")
_LOGGED_METRICS = ("val/loss", "val/nme", "val/rank1")  # reported as of the end of training


@dataclass
class RunSummary:
    """One run, as `compare` sees it.

    Attributes:
        name: The path that selected the run.
        seed: Its training seed.
        conditions: All else that determined its metrics, by phase: `config` for every run,
            `training` for a finished one, and `test` for a tested one.
        metrics: Scalar metrics by name.
        controls: Scalar control values, named <control>/<metric>.
        notes: What is missing, and why.
    """

    name: str
    seed: int
    conditions: dict[str, dict[str, Any]]
    metrics: dict[str, float] = field(default_factory=dict)
    controls: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class InitialCheckpoint:
    """A checkpoint that a run started from. Two are equal if their content is."""

    content_id: str
    description: str = field(compare=False)

    def __str__(self) -> str:
        return self.description


def find_runs(paths: list[Path]) -> list[RunSummary]:
    """Reads the runs at `paths`: run directories, their ancestors, or results files in them."""
    unique_paths: dict[Path, Path] = {}
    for path in paths:
        if path.is_file():
            matches = [path] if _is_run_directory(path.parent) else []
        else:
            matches = list(_find_run_directories(path, set())) if path.is_dir() else []
        if not matches:
            raise UserError(f"There is no run at {path}. Give the directories that `fit` wrote.")
        unique_paths |= {match.resolve(): match for match in matches}
    directories = [path for path in unique_paths.values() if path.is_dir()]
    # Test metrics beside validation metrics would mislead, so use the file that most runs have.
    file_name = max(
        _RESULTS_FILE_NAMES, key=lambda name: sum((path / name).exists() for path in directories)
    )
    return [
        _read_run(str(path), path / file_name if path.is_dir() else path)
        for path in unique_paths.values()
    ]


def _is_run_directory(directory: Path) -> bool:
    """A run that crashed before its first checkpoint is recognized by its complete config."""
    run = RunDirectory(directory)
    if not run.config_path.is_file():
        return False
    if not (directory / "checkpoints").is_dir():
        try:
            run.read_settings()
        except UserError:  # the user's or W&B's config.yaml
            return False
    return True


def _find_run_directories(directory: Path, visited: set[Path]) -> Iterator[Path]:
    # Not `rglob`, which silently skips unreadable and symlinked directories.
    if directory.resolve() in visited:
        return
    visited.add(directory.resolve())
    if _is_run_directory(directory):
        yield directory
    for child in sorted(filter(Path.is_dir, directory.iterdir())):
        yield from _find_run_directories(child, visited)


def _read_run(name: str, results_path: Path) -> RunSummary:
    run = RunDirectory(results_path.parent)
    config = flatten_dict(run.read_settings(), ".")
    seed = config.pop("seed_everything")
    config = {
        key: value for key, value in config.items() if not key.startswith(NON_TRAINING_KEY_PREFIXES)
    }
    summary = RunSummary(name, seed, {"config": config})
    for key in filter(config.get, START_CHECKPOINT_KEYS):
        source = config[key]
        if (checkpoint := _identify_initial_checkpoint(source, run)) is None:
            checkpoint = InitialCheckpoint(str(run.path.resolve()), f"{source} (unverified)")
            summary.notes.append(
                f"{name} started from {source}, which is missing or newer than the run, so it is "
                "not averaged with other runs."
            )
        config[key] = checkpoint
    if not run.is_finished:
        summary.notes.append(f"{name} is unfinished, so it has no metrics.")
        return summary

    summary.conditions["training"] = _read_training_conditions(run)
    scores = results.read(results_path)
    if scores is None:
        summary.notes.append(
            f"{name} has no {results_path.name}. Run `faceparts test --run_dir {run.path}`."
        )
    else:
        summary.conditions["test"] = _get_test_conditions(scores)
        summary.metrics = {k: v for k, v in scores["metrics"].items() if not isinstance(v, dict)}
        controls = flatten_dict(scores["controls"])
        summary.controls = {k: v for k, v in controls.items() if k.count("/") == 1}
    for row in run.read_history():
        summary.metrics |= {key: float(row[key]) for key in _LOGGED_METRICS if row.get(key)}
    return summary


def _identify_initial_checkpoint(source: str, run: RunDirectory) -> InitialCheckpoint | None:
    """Returns None if the file at `source` may not be the one that `run` started from."""
    try:
        path = checkpoints.locate_checkpoint(source)
    except UserError:
        return None
    if path.parent == checkpoints.SHIPPED.parent:  # the version and the code digest identify it
        return InitialCheckpoint(source, source)
    if path.stat().st_mtime_ns > run.config_path.stat().st_mtime_ns:
        return None
    digest = compute_file_digest(path)
    return InitialCheckpoint(digest, f"{source} ({digest[:8]})")


def _read_training_conditions(run: RunDirectory) -> dict[str, Any]:
    """Returns what only a checkpoint records. Without one, the data's root stands for the data."""
    if not run.get_best_checkpoint().exists():
        return {"training data": run.read_settings()["data"]["root"]}
    record = checkpoints.read_checkpoint(run.get_best_checkpoint())[KEY]
    return {
        "training data": record["data_hash"] or record["split"],  # format 1 has no data_hash
        "training version": record.get("version"),
    }


def _get_test_conditions(scores: results.Results) -> dict[str, Any]:
    """Returns what was scored and how, which options of `test` can make differ from the config."""
    checkpoint = scores.get("checkpoint", {})
    settings = flatten_dict(scores.get("settings", {}), ".")
    return {f"test {key}": value for key, value in settings.items()} | {
        SCORED_SPLIT_KEY: f"{scores['dataset']} {scores['scored_on']} {scores['split']}",
        SCORED_DATA_KEY: scores.get("data_hash"),
        "test checkpoint": checkpoint.get("file"),
        "test code": scores.get("code"),
    }
