"""The `parsing` protocol: CelebAMask-HQ with no labels, and with a few masks over several draws."""

import argparse
import hashlib
import logging
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from faceparts import adaptation, draw
from faceparts.adaptation import stages
from faceparts.data.datamodule import subsample_indices
from faceparts.data.faces import FacesDataModule
from faceparts.errors import UnavailableError, UserError, require_choice, require_range
from faceparts.evaluation.class_scores import ClassScorer
from faceparts.evaluation.clustering import CONTROL
from faceparts.io.checkpoints import compute_weights_digest
from faceparts.io.files import write_atomically
from faceparts.methods.hpcapsule.extensions import adapted
from faceparts.reproduce import parsing_methods, report_files
from faceparts.reproduce.figure import Figure, stack_labelled_images, tile_image_row
from faceparts.reproduce.plan import Request
from faceparts.reproduce.specs import Row, Spec
from faceparts.reproduce.tables import Table, Values
from faceparts.training import checkpoints, code_digests
from faceparts.types import Parts

DATASET = "celebamask"
_MAX_FACE_COUNT = 500  # that are scored, and that match the parts to the classes
_BATCH_SIZE = 32
_FIGURE_FACE_COUNT = 6  # of the median faces, and of the worst
_FEW_SHOT_METHODS = ("constant_map", "scratch", "dinov2_probe", "adapt")

log = logging.getLogger(__name__)


class _Benchmark:
    """Scores the table's rows on one split, and caches each draw's predictions."""

    def __init__(self, request: Request) -> None:
        options = _parse_options(request)
        self.split, self._step_count = options.score_on, options.steps
        self._root, self._cache_directory = request.root, request.runs / DATASET / "parsing"
        source = request.run_dir[0] if request.run_dir else "shipped"
        checkpoint = checkpoints.read_checkpoint(checkpoints.locate_checkpoint(source))
        self._source = stages.wrap_network(checkpoints.load_network(checkpoint))
        self._weights_digest = compute_weights_digest(checkpoint)
        self._data = self._load_data("features")
        self._data.require_unseen(checkpoint[checkpoints.KEY]["trained_on"])
        self.scored = self._data.crops.get_scoring_batch(self._select_rows(self._data, self.split))
        self._methods = parsing_methods.FewShotMethods(
            self._source, self._data.crops, self.scored["image"], self._step_count
        )

    def _load_data(self, subset: str) -> FacesDataModule:
        size = self._source.base.settings.image_size
        return FacesDataModule(
            dataset=DATASET, root=self._root, subset=subset, image_size=size, score_on=self.split
        )

    @staticmethod
    def _select_rows(data: FacesDataModule, split: str) -> np.ndarray:
        return subsample_indices(data.get_part_mask_rows(split), _MAX_FACE_COUNT)

    @cached_property
    def unlabelled_scores(self) -> dict[str, dict[str, float]]:
        """The columns of the methods `parts` and `constant_map`, as `test` computes them."""
        data = self._load_data("regions")
        scorer = ClassScorer(data.part_classes, None)
        for split in ("train", self.split):
            for rows in torch.from_numpy(self._select_rows(data, split)).split(_BATCH_SIZE):
                batch = data.crops.get_scoring_batch(rows.numpy())
                parts = self._source.base.segment(batch["image"] / 255)
                scorer.add_batch(batch["part_mask"], parts, is_scored=split != "train")
        scores = scorer.compute_scores()
        return {
            "parts": _name_columns(scores.metrics),
            "constant_map": _name_columns(scores.controls[CONTROL]),
        }

    def draw_examples(self, count: int, seed: int) -> np.ndarray:
        """Returns `count` random training rows that show every class. Fewer are a prefix of more."""
        crops, selected = self._data.crops, []
        for row in np.random.default_rng(seed).permutation(self._data.get_part_mask_rows("train")):
            numbers = crops.get_scoring_batch(row[None])["part_mask"].unique().tolist()
            if crops.part_classes.keys() <= set(numbers):
                selected.append(row)
            if len(selected) == count:
                return np.array(selected)
        raise UserError(
            f"A row needs {count} masks, but only {len(selected)} training faces show every class."
        )

    def predict_labels(self, method: str, mask_count: int, seed: int) -> Tensor:
        """Returns [N, S, S] class numbers of the scored faces, from the cache if they are there."""
        rows = self.draw_examples(mask_count, seed)
        path = self._cache_directory / f"{method}-{self._compute_digest(method, rows, seed)}.npz"
        if not path.exists():
            log.info("Running %s on draw %d of %d masks.", method, seed, mask_count)
            torch.manual_seed(seed)
            labels = getattr(self._methods, f"run_{method}")(rows)
            path.parent.mkdir(parents=True, exist_ok=True)
            with write_atomically(path) as stream:
                np.savez_compressed(stream, labels=labels.byte().numpy())
        with np.load(path) as stored:
            return torch.from_numpy(stored["labels"]).long()

    def _compute_digest(self, method: str, rows: np.ndarray, seed: int) -> str:
        """Hashes a draw's data, code and settings. Only `adapt` depends on the starting weights."""
        sources = [Path(parsing_methods.__file__)]
        for package in (adaptation, adapted):
            sources += sorted(Path(package.__path__[0]).glob("*.py"))
        base, examples = self._source.base, self._data.crops.get_scoring_batch(rows)
        settings = base.settings
        dependency = {
            "adapt": self._weights_digest,
            "scratch": base.student,
            "dinov2_probe": (settings.backbone, settings.backbone_layers, settings.backbone_size),
        }.get(method)
        code = list(map(code_digests.compute_file_digest, sources))
        digest = hashlib.sha256(repr((dependency, code, seed, self._step_count)).encode())
        for values in (examples["image"], examples["part_mask"], self.scored["image"]):
            digest.update(values.numpy().tobytes())
        return digest.hexdigest()[:12]

    def score_labels(self, labels: Tensor) -> dict[str, float]:
        """Returns the columns for the [N, S, S] labels of the scored faces."""
        classes = self._data.part_classes
        scorer = ClassScorer(classes, list(classes))
        parts = Parts.from_labels(labels, len(classes))
        scorer.add_batch(self.scored["part_mask"], parts, is_scored=True)
        return _name_columns(scorer.compute_scores().metrics)


def _name_columns(metrics: dict[str, Any]) -> dict[str, float]:
    columns = {"mean": metrics["mask_iou"], **metrics["mask_iou_by_class"]}
    if eye_regions := [iou for name, iou in columns.items() if name.endswith("eye_region")]:
        columns["eye_regions"] = sum(eye_regions) / len(eye_regions)
    return columns


def _parse_options(request: Request) -> argparse.Namespace:
    if request.dataset not in (None, DATASET) or not request.root:
        raise UserError(
            f"{request.name} needs CelebAMask-HQ's directory as --data.root (make: ROOT=)."
        )
    if request.folds or len(request.run_dir or ()) > 1:
        raise UserError(f"{request.name} takes no --folds, and at most one --run_dir.")
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--data.score_on", dest="score_on", choices=("test", "val"), default="test")
    parser.add_argument("--steps", type=int)
    try:
        options, unknown = parser.parse_known_args(request.fit_arguments)
    except argparse.ArgumentError as error:
        raise UserError(f"{error}.") from None
    if unknown:
        raise UserError(f"{request.name} takes --data.score_on and --steps, but not {unknown[0]}.")
    if options.steps is not None:
        require_range("--steps", options.steps, 1, 10**6)
    return options


def _get_mask_count(row: Row) -> int:
    """Returns the row's `masks`, after validating it and the row's method."""
    count = row.set.get("masks")
    if not isinstance(count, int) or count < 0:
        raise UserError(f"The row {row.name!r} needs `set: {{masks: N}}`, with N at least 0.")
    choices = _FEW_SHOT_METHODS if count else ("parts", "constant_map")
    require_choice(f"The method of the row {row.name!r}", row.method, choices)
    return count


def _draw_faces(benchmark: _Benchmark, labels_by_row: dict[str, Tensor]) -> Figure:
    """Shows every row on the median and the worst faces of the last one."""
    truth, labels = benchmark.scored["part_mask"], list(labels_by_row.values())[-1]
    error_fractions = (labels != truth).sum((1, 2)) / (truth > 0).sum((1, 2))
    order = error_fractions.argsort()
    median = order[max(len(order) - _FIGURE_FACE_COUNT, 0) // 2 :][:_FIGURE_FACE_COUNT]
    indices = torch.cat([median, order[-_FIGURE_FACE_COUNT:]])
    images = benchmark.scored["image"][indices] / 255
    strips = {
        name: tile_image_row(draw.overlay(images, maps[indices], outlines=True))
        for name, maps in ({"Ground truth": truth} | labels_by_row).items()
    }
    caption = "The first draw, on the last row's median faces (left) and its worst (right)."
    return Figure("faces", caption, stack_labelled_images(strips))


@torch.no_grad()
def create_report(request: Request, spec: Spec, output_directory: Path) -> tuple[Table, str, Path]:
    """Runs the table and writes its report, as `report.create_report` does."""
    rows = [(row, _get_mask_count(row)) for row in spec.rows if row.is_measured]
    benchmark = _Benchmark(request)
    values: Values = defaultdict(list)
    first_labels: dict[str, Tensor] = {}
    skip_reasons, seeds = {}, list(dict.fromkeys(request.seeds or spec.seeds))
    for row, mask_count in rows:
        draws = [] if mask_count else [benchmark.unlabelled_scores[str(row.method)]]
        try:
            for seed in seeds if mask_count else ():
                labels = benchmark.predict_labels(str(row.method), mask_count, seed)
                first_labels.setdefault(row.name, labels)
                draws.append(benchmark.score_labels(labels))
        except UnavailableError as error:
            skip_reasons[row.name] = str(error)
        for columns in draws:
            for name, value in columns.items():
                values[row.name, name].append(value)
    table = Table(spec, {row.name: DATASET for row, _ in rows}, values, skip_reasons)
    face_count = len(benchmark.scored["image"])
    caption = (
        f"{spec.about} Our figures: {face_count} {benchmark.split} faces of {DATASET}, from "
        f"{'the given run' if request.run_dir else 'the shipped weights'}. ± is the standard "
        f"deviation over the draws with the seeds {', '.join(map(str, seeds))}."
    )
    if request.fit_arguments:
        caption += f" The extra settings were {' '.join(request.fit_arguments)}."
    figures = [_draw_faces(benchmark, first_labels)] if first_labels else []
    return table, caption, report_files.write_report(output_directory, table, caption, figures)
