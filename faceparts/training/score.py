"""Evaluates another method's label images with the metrics of `test`."""

import json
import logging
import os
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import torch

from faceparts.data.faces import FacesDataModule
from faceparts.errors import UserError
from faceparts.evaluation.part_scores import PartScorer
from faceparts.evaluation.scores import SCORED, Scores
from faceparts.geometry import Window
from faceparts.training import results
from faceparts.training.experiment import Experiment
from faceparts.training.label_images import find_label_images, load_label_crop
from faceparts.types import Parts

MAX_PART_COUNT = 64
_DEFAULT_FILE_NAME = re.compile(r"results(-[0-9a-f]{8})*\.json")

log = logging.getLogger(__name__)


def score_label_images(arguments: list[str]) -> tuple[results.Results, Path]:
    """Scores the label images in `--parts`, and renames earlier results there that are stale.

    Returns:
        The results, and the path that they may be written to.
    """
    experiment = Experiment("score", arguments)
    datamodule, requested_path = experiment.datamodule, experiment.config.out
    if not experiment.config.parts or not Path(experiment.config.parts).expanduser().is_dir():
        raise UserError("--parts must be a directory of label PNGs, named after the images.")
    if not isinstance(datamodule, FacesDataModule):
        raise UserError("`score` evaluates parts. Omit the MVP config.")
    directory = Path(experiment.config.parts).expanduser()
    metadata = results.build_metadata(directory.resolve().name, datamodule, seed=None)
    choose_path = partial(
        results.choose_output_path, metadata, directory / "results.json", requested_path
    )
    choose_path()  # refuses a bad --out before any work

    rows = np.concatenate([loader.rows for loader in datamodule.test_dataloader()]).tolist()
    records, windows = datamodule.crops.records, datamodule.crops.columns["window"]
    paths = find_label_images(directory, [(records[r].file, Window(*windows[r][:4])) for r in rows])
    change_times = list(map(_get_change_time, paths))
    for path in _find_earlier_results(directory):
        if path.stat().st_mtime_ns < max(change_times):
            _rename_as_stale(path)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        crops = pool.map(partial(load_label_crop, datamodule), rows, paths)
        labels_by_row = dict(zip(rows, crops, strict=True))
    scores = metadata | vars(_compute_scores(datamodule, labels_by_row, directory))
    if list(map(_get_change_time, paths)) != change_times:
        raise UserError(f"The label images in {directory} changed while being scored. Run again.")

    output_path = choose_path()
    # Earlier results that differ from these may have the user's edits.
    if not requested_path and results.read(output_path) not in (
        None,
        json.loads(json.dumps(scores)),
    ):
        _rename_as_stale(output_path)
    return scores, output_path


def _compute_scores(
    datamodule: FacesDataModule, labels_by_row: dict[int, np.ndarray], directory: Path
) -> Scores:
    # Any values may identify the parts, provided that 0 (or black) is the background.
    values = np.unique(np.concatenate([[0], *map(np.unique, labels_by_row.values())]))
    if not 1 <= (part_count := len(values) - 1) <= MAX_PART_COUNT:
        raise UserError(
            f"The images in {directory} hold {part_count} labels besides 0, not 1 to "
            f"{MAX_PART_COUNT}. Save one value for each part, with no interpolation."
        )
    scorer = PartScorer(
        datamodule.compute_mean_foreground(), datamodule.cross_validated, datamodule.part_classes
    )
    for loader_index, loader in enumerate(datamodule.test_dataloader()):
        for batch in loader:
            labels = np.searchsorted(values, [labels_by_row[row] for row in batch["row"].tolist()])
            parts = Parts.from_labels(torch.from_numpy(labels), part_count)
            scorer.add_batch(batch, parts, is_scored=loader_index == SCORED)
    return scorer.compute_scores()


def _get_change_time(path: Path) -> int:
    """Returns nanoseconds. A copy or a move can preserve the mtime, but not the ctime."""
    status = path.stat()
    return max(status.st_mtime_ns, status.st_ctime_ns)


def _find_earlier_results(directory: Path) -> list[Path]:
    """Returns the files that `score` wrote to `directory`, unless it is read-only."""
    return [
        path
        for path in (sorted(directory.iterdir()) if os.access(directory, os.W_OK) else [])
        if _DEFAULT_FILE_NAME.fullmatch(path.name)
        and (scores := results.read(path))
        and "checkpoint" not in scores  # `test` scores weights, and not these label images
    ]


def _rename_as_stale(path: Path) -> None:
    candidates = (path.with_name(f"{path.name}.stale-{number}") for number in count(1))
    new_path = path.rename(next(x for x in candidates if not os.path.lexists(x)))
    log.info("The superseded results in %s are now in %s.", path, new_path)
