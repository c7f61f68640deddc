"""A run's loggers: metrics.csv, and Weights & Biases.

W&B is offline unless `mode` says otherwise, and gets no real person's face without `log_photos`.
"""

import csv
import io
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch.loggers import Logger, WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from faceparts import draw
from faceparts.errors import UserError, require_declared_types
from faceparts.evaluation.previews import Preview
from faceparts.io.files import write_text
from faceparts.training.devices import is_rank_zero
from faceparts.training.redaction import contains_path
from faceparts.training.run_directory import (
    METRICS_INDEX_COLUMNS,
    START_CHECKPOINT_KEYS,
    RunDirectory,
)

WandbMode = Literal["offline", "online", "disabled"]

# By default W&B records the command line, which has the data's path, and the host and user names.
_PRIVACY_SETTINGS: dict[str, Any] = {
    "console": "off",
    "disable_git": True,
    "save_code": False,
    "x_disable_meta": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    "host": "",
}
_FORBIDDEN_PROJECT_CHARACTERS = "/\\#?%:"
_MAX_PROJECT_LENGTH = 128
_OVERLAY_COUNT = 4


@dataclass
class WandbOptions:
    """Weights & Biases.

    Args:
        mode: offline writes into the run directory; online uploads. If unset, it is online only
            in a sweep.
        project: The W&B project. If unset, it is WANDB_PROJECT, or else faceparts.
        entity: The W&B user or team. If unset, it is WANDB_ENTITY.
        log_photos: Whether previews of real people go to W&B too. Rendered ones always do.
    """

    mode: WandbMode | None = None
    project: str | None = None
    entity: str | None = None
    log_photos: bool = False

    def __post_init__(self) -> None:
        require_declared_types("wandb", self)
        project = self.project or ""
        if len(project) > _MAX_PROJECT_LENGTH or set(project) & set(_FORBIDDEN_PROJECT_CHARACTERS):
            raise UserError(
                f"--wandb.project is {project!r}, but must have at most {_MAX_PROJECT_LENGTH} "
                f"characters, and none of {_FORBIDDEN_PROJECT_CHARACTERS}"
            )


class WandbPreviewLogger(WandbLogger):
    """Logs previews if `logs_previews` is set, and hyperparameters without paths."""

    logs_previews = False

    def log_hyperparams(self, params: Any) -> None:
        super().log_hyperparams(_redact_paths(dict(params), is_model_setting=True))

    @rank_zero_only
    def log_preview(self, preview: Preview, step: int) -> None:
        if not self.logs_previews:
            return
        for name, image in preview.images.items():
            self.log_image(f"previews/{name}", [image], step)
        if preview.faces is not None and preview.labels is not None:
            labels = preview.labels[:_OVERLAY_COUNT].byte().cpu().numpy()
            names = {0: "background"} | {n: f"part {n}" for n in range(1, int(labels.max()) + 1)}
            masks = [{"parts": {"mask_data": mask, "class_labels": names}} for mask in labels]
            images = [draw.to_pil_image(face) for face in preview.faces[:_OVERLAY_COUNT]]
            self.log_image("previews/overlays", images, step, masks=masks)


@contextmanager
def open_wandb_loggers(
    options: WandbOptions, directory: Path, config: dict[str, Any], job_type: str
) -> Iterator[list[WandbPreviewLogger]]:
    """Starts a W&B run, and finishes it on exit. Each command is one run, grouped by `directory`.

    Yields:
        One logger, or none if W&B is disabled or this is not rank 0.
    """
    is_sweep = bool(os.environ.get("WANDB_SWEEP_ID"))
    mode = _resolve_mode(options, is_sweep)
    if mode == "disabled" or not is_rank_zero():
        yield []
        return
    os.environ["WANDB_ERROR_REPORTING"] = "false"
    os.environ["WANDB_SILENT"] = str(mode == "offline").lower()
    import wandb

    directory.mkdir(parents=True, exist_ok=True)
    project = options.project or os.environ.get("WANDB_PROJECT") or "faceparts"
    try:
        if mode == "online" and not wandb.login(prompt=False):
            raise UserError("Uploading needs a W&B key. Run `wandb login`, or set WANDB_API_KEY.")
        run = wandb.init(
            mode=mode,
            dir=directory,
            # A sweep's agent has chosen the run's id and its project.
            id=None if is_sweep else uuid.uuid4().hex[:12],
            project=None if is_sweep else project,
            entity=options.entity,
            group=os.environ.get("WANDB_RUN_GROUP") or _get_group_name(directory),
            job_type=job_type,
            config=_redact_paths(config),
            settings=wandb.Settings(**_PRIVACY_SETTINGS),
        )
    except wandb.Error as error:
        raise UserError(
            f"W&B did not start: {error} Add --wandb.mode offline to log in the run directory."
        ) from None
    run.define_metric("*", step_metric="trainer/global_step", step_sync=True)
    logger = WandbPreviewLogger(experiment=run, save_dir=directory)
    logger.logs_previews = options.log_photos or config["data"]["dataset"] == "rendered"
    exit_code = 1
    try:
        yield [logger]
        exit_code = 0
    finally:
        run.finish(exit_code=exit_code)


def _resolve_mode(options: WandbOptions, is_sweep: bool) -> WandbMode:
    """Returns the more private of `options.mode` and WANDB_MODE, which other projects often set."""
    default = "online" if is_sweep else "offline"  # starting an agent is a request to upload
    modes = {options.mode or default, os.environ.get("WANDB_MODE")}
    if "disabled" in modes:
        return "disabled"
    return "offline" if modes & {"offline", "dryrun"} else "online"


def _get_group_name(directory: Path) -> str:
    """Returns the run's name, without any directory above the working directory."""
    directory, cwd = directory.resolve(), Path.cwd()
    parts = directory.relative_to(cwd).parts if directory.is_relative_to(cwd) else (directory.name,)
    return "/".join(parts[-2:]) or "faceparts"


def _redact_paths(value: Any, name: str = "", is_model_setting: bool = False) -> Any:
    """Returns a nested config with None in place of each path."""
    if isinstance(value, dict):
        return {
            key: _redact_paths(item, str(key), is_model_setting or key == "model")
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_redact_paths(item, name, is_model_setting) for item in value]
    if name in ("monitor", "layout") and not is_model_setting:  # val/loss, any/person
        return value
    is_path = name in START_CHECKPOINT_KEYS or contains_path(name, value, is_model_setting)
    return None if is_path else value


class MetricsFileLogger(Logger):
    """Writes metrics.csv, with a row per logged step.

    It replaces Lightning's CSVLogger, which deletes the file when a run resumes.

    Args:
        run: The run directory.
        resumed_step: The step that training resumes from. Existing rows from there on are dropped.
    """

    def __init__(self, run: RunDirectory, resumed_step: int) -> None:
        super().__init__()
        self.path = run.metrics_path
        self._rows_by_step: dict[int, dict[str, Any]] = {
            int(row["step"]): row for row in run.read_history() if int(row["step"]) < resumed_step
        }

    @property
    def name(self) -> str:
        return "callbacks"  # the subdirectory of a user's ModelCheckpoint, apart from our files

    @property
    def save_dir(self) -> str:
        return str(self.path.parent)

    @property
    def version(self) -> str:
        return ""

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """Does nothing, since config.yaml has them."""

    @rank_zero_only
    def log_metrics(self, metrics: dict[str, float], step: int | None = None) -> None:
        values = {name: f"{float(value):.7g}" for name, value in metrics.items()}
        self._rows_by_step.setdefault(step or 0, {"step": step or 0}).update(values)

    def finalize(self, status: str) -> None:
        self.write()

    @rank_zero_only
    def write(self) -> None:
        rows = self._rows_by_step.values()
        metric_names = sorted({name for row in rows for name in row} - set(METRICS_INDEX_COLUMNS))
        text = io.StringIO()
        writer = csv.DictWriter(text, [*METRICS_INDEX_COLUMNS, *metric_names], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        write_text(self.path, text.getvalue())
