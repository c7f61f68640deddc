"""A run directory: the paths of its files, whether the run is finished, and its write lock."""

import csv
import json
import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from faceparts.errors import UserError
from faceparts.io.cells import flatten_dict
from faceparts.io.configs import read_config
from faceparts.io.files import write_text
from faceparts.io.locks import acquire_lock
from faceparts.migrations.settings import migrate_settings

DEFAULT_RUNS_DIRECTORY = Path("runs")
# Settings that do not affect what a run learns. Data are identified by content, not by their root.
NON_TRAINING_KEY_PREFIXES = (
    "wandb.",
    "data.root",
    "trainer.enable_progress_bar",
    "trainer.enable_model_summary",
    "trainer.max_time",
)
# The checkpoints that a run may start from, which its config records.
START_CHECKPOINT_KEYS = ("continued_from", "stage1_ckpt", "init_ckpt")
METRICS_INDEX_COLUMNS = ("step", "epoch")
_OUTPUT_NAMES = ("checkpoints", "metrics.csv", "previews", "finished.json")
_REPRODUCE_RUN_PATTERN = re.compile(r"-[0-9a-f]{8}/seed\d+$")

log = logging.getLogger(__name__)


def is_resolved_config(config: dict[str, Any]) -> bool:
    """Returns whether a config lists every setting, as `fit` and `--print_config` write it."""
    sections = ("model", "data", "trainer", "wandb")
    return (
        config.keys() >= {"method", "seed_everything"}
        and all(isinstance(config.get(section), dict) for section in sections)
        and "num_sanity_val_steps" in config["trainer"]
    )


@dataclass(frozen=True)
class RunDirectory:
    """The directory of one training run. It need not exist yet."""

    path: Path

    @property
    def config_path(self) -> Path:
        return self.path / "config.yaml"

    @property
    def metrics_path(self) -> Path:
        return self.path / "metrics.csv"

    @property
    def finished_marker_path(self) -> Path:
        """The file that is written last, so that an interrupted run never has it."""
        return self.path / "finished.json"

    def get_checkpoint_path(self, name: str) -> Path:
        """Returns the path of the checkpoint `last`, `best` or `stage1`."""
        return self.path / "checkpoints" / f"{name}.ckpt"

    def find_latest_checkpoint(self) -> Path | None:
        paths = map(self.get_checkpoint_path, ("last", "best"))
        return next((path for path in paths if path.exists()), None)

    @property
    def is_finished(self) -> bool:
        return self.finished_marker_path.exists()

    def mark_finished(self, step_count: int) -> None:
        write_text(self.finished_marker_path, json.dumps({"steps": step_count}) + "\n")

    def read_settings(self, method: str | None = None) -> dict[str, Any]:
        """Reads the run's config, and migrates it to the current settings.

        Args:
            method: The key of METHODS that the run's class derives from, if it is a user's class.
        """
        config = read_config(self.config_path) if self.config_path.exists() else {}
        if not is_resolved_config(config):
            raise UserError(
                f"{self.config_path} is not from a faceparts run. Use another directory."
            )
        return migrate_settings(config, method or str(config["method"]))

    def read_history(self) -> list[dict[str, str]]:
        """Reads the rows of metrics.csv."""
        if not self.metrics_path.exists():
            return []
        return list(csv.DictReader(self.metrics_path.read_text("utf-8").splitlines()))

    def describe_differences(
        self,
        config: dict[str, Any],
        method: str,
        ignored_prefixes: tuple[str, ...] = NON_TRAINING_KEY_PREFIXES,
    ) -> list[str]:
        """Returns a phrase for each setting in which `config` differs from the run's."""
        stored, requested = flatten_dict(self.read_settings(method), "."), flatten_dict(config, ".")
        return [
            f"{key} is {value!r}, was {stored[key]!r}"
            for key, value in requested.items()
            if key in stored and stored[key] != value and not key.startswith(ignored_prefixes)
        ]

    def require_no_user_files(self, config: dict[str, Any], method: str) -> None:
        """Refuses a directory in which a run with `config` would replace a file not from `fit`."""
        # Listed first: another rank may be starting the run, and it writes the config first.
        conflicts = [name for name in _OUTPUT_NAMES if (self.path / name).exists()]
        if self.config_path.exists():
            differences = self.describe_differences(config, method, ignored_prefixes=())
            if self.is_finished or self.find_latest_checkpoint():
                return
            # Without metrics, the config may be the user's edited copy of another run's.
            is_run = self._has_own_metrics() if self.metrics_path.exists() else not differences
            if is_run and self._has_unedited_config():
                return
            conflicts.insert(0, self.config_path.name)
        if conflicts:
            raise UserError(
                f"{self.path} holds files that a run would overwrite: {', '.join(conflicts)}. "
                "Rename them, or use another --run_dir."
            )

    def _has_own_metrics(self) -> bool:
        return self.metrics_path.read_bytes().startswith(",".join(METRICS_INDEX_COLUMNS).encode())

    def _has_unedited_config(self) -> bool:
        """Returns whether the config is formatted as `fit` writes it, with no comment to lose."""
        return (
            self.config_path.read_bytes() == _format_config(read_config(self.config_path)).encode()
        )

    def write_config(self, config: dict[str, Any]) -> None:
        """Writes config.yaml, unless the user has edited it since the run started."""
        if not self.config_path.exists() or self._has_unedited_config():
            write_text(self.config_path, _format_config(config))

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Creates the directory and holds its write lock, or raises UserError if it is held."""
        self.path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(acquire_lock(self.path / ".lock", wait=False))
            except TimeoutError:
                raise UserError(
                    f"Another `fit` is writing to {self.path}. Use another --run_dir."
                ) from None
            yield

    def is_locked(self) -> bool:
        try:
            with self.lock():
                return False
        except UserError:
            return True

    def get_best_checkpoint(self) -> Path:
        """Returns the path of best.ckpt, or raises UserError unless the run is finished."""
        if not self.config_path.exists():
            raise UserError(f"{self.path} is not a run directory. Create one with `faceparts fit`.")
        if not self.is_finished:
            raise UserError(
                f"The run in {self.path} is unfinished. Resume it with "
                f"`faceparts fit --config {self.config_path} --run_dir {self.path}`."
            )
        return self.get_checkpoint_path("best")


def _format_config(config: dict[str, Any]) -> str:
    return yaml.safe_dump(config, sort_keys=False)


def find_newest_finished_run() -> RunDirectory:
    """Returns the run under runs/ that finished last, other than those of `reproduce`."""
    markers = [
        marker
        for marker in DEFAULT_RUNS_DIRECTORY.rglob("finished.json")
        if not _REPRODUCE_RUN_PATTERN.search(marker.parent.as_posix())
    ]
    if not markers:
        raise UserError(
            f"There is no finished run under {DEFAULT_RUNS_DIRECTORY}/. Create one with "
            "`faceparts fit --config hpcapsule`, or set --run_dir or --ckpt_path."
        )
    run = RunDirectory(max(markers, key=lambda marker: marker.stat().st_mtime_ns).parent)
    log.info("Using the newest finished run: %s", run.path)
    return run
