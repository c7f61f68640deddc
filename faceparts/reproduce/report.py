"""Turns a table's specification into its report."""

import signal
import sys
from collections import defaultdict
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from faceparts.errors import UnavailableError, UserError
from faceparts.io.cells import flatten_dict
from faceparts.io.checkpoints import KEY
from faceparts.io.configs import find_config, read_config
from faceparts.io.plugins import is_import_path
from faceparts.methods import resolve_module_class
from faceparts.reproduce import parsing, plan, report_files, specs
from faceparts.reproduce.figure import FigureContext
from faceparts.reproduce.plan import Request, TestedRun
from faceparts.reproduce.specs import Row, Spec
from faceparts.reproduce.tables import Table, Values, collect_metrics
from faceparts.training import checkpoints, results
from faceparts.training.command_line import CommandLine
from faceparts.training.run_directory import RunDirectory

Runs = dict[str, list[TestedRun]]  # by row name, one per seed and fold


class RunKey(NamedTuple):
    """What determines a row's run, apart from the seed."""

    fit_arguments: tuple[str, ...]
    stage1_source: "RunKey | None"


def create_report(request: Request) -> tuple[Table, str, Path]:
    """Runs the table and writes its report.

    Returns:
        The table, its caption, and the path of the HTML page.
    """
    spec = specs.load_spec(request.name)
    output_directory = request.out or Path("reports") / Path(request.name).stem
    report_files.require_writable(output_directory)  # before any training
    if spec.protocol == "parsing":
        return parsing.create_report(request, spec, output_directory)
    # SystemExit unwinds the stack, which terminates a running `fit`.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    skip_reasons: dict[str, str] = {}
    if request.run_dir:
        spec, runs = _load_user_runs(request, spec, output_directory)
    else:
        runs, skip_reasons = _train_runs(request, spec)

    table = _build_table(spec, runs, skip_reasons)
    method_names = [row.name for row in spec.rows if row.name in runs and not row.control]
    context = FigureContext({name: runs[name][0] for name in method_names}, table)
    figures = [figure for name in spec.figures if (figure := specs.resolve_figure(name)(context))]
    caption = _build_caption(request, table, runs)
    return table, caption, report_files.write_report(output_directory, table, caption, figures)


def _build_table(spec: Spec, runs: Runs, skip_reasons: dict[str, str]) -> Table:
    values: Values = defaultdict(list)
    for row in spec.rows:
        for run in runs.get(row.name, []):
            for metric, value in collect_metrics(row, run).items():
                values[row.name, metric].append(value)
    first_results = {name: row_runs[0].results for name, row_runs in runs.items()}
    if not spec.columns:
        columns = {
            metric: metric
            for scores in first_results.values()
            for metric, value in scores["metrics"].items()
            if not isinstance(value, dict)
        }
        spec = replace(spec, columns=columns)
    datasets = {name: scores["dataset"] for name, scores in first_results.items()}
    return Table(spec, datasets, values, skip_reasons)


def _train_runs(request: Request, spec: Spec) -> tuple[Runs, dict[str, str]]:
    """Returns the runs, and the reason for each row that has none."""
    folds = [{"data.fold": fold} for fold in dict.fromkeys(request.folds or spec.folds)] or [{}]
    # A control's or a layer's row has the same key as its method's, and shares its runs.
    rows_by_key: dict[RunKey, Row] = {}
    keys_by_name: dict[str, list[RunKey]] = defaultdict(list)
    rows = [row for row in spec.rows if row.is_measured]
    for row, (index, fold) in product(rows, enumerate(folds)):  # validates all before training
        fold_row = replace(row, set=row.set | fold)
        source_key = keys_by_name[row.stage1_from][index] if row.stage1_from else None
        try:
            key = RunKey(tuple(plan.build_fit_arguments(request, spec, fold_row)), source_key)
            if rows_by_key.setdefault(key, fold_row) is fold_row:
                plan.validate_row(request, spec, fold_row)
        except UserError as error:
            raise type(error)(f"In the row {row.name!r}: {error}") from None
        keys_by_name[row.name].append(key)

    @cache
    def ensure_run(key: RunKey, seed: int) -> TestedRun:
        row = rows_by_key[key]
        if key.stage1_source:
            checkpoint = ensure_run(key.stage1_source, seed).directory.get_checkpoint_path("stage1")
            row = replace(row, set=row.set | {"stage1_ckpt": str(checkpoint)})
        return plan.ensure_run(request, spec, row, seed)

    runs, skip_reasons = {}, {}
    for row in rows:
        seeds = tuple(dict.fromkeys(request.seeds or row.seeds or spec.seeds))
        try:
            runs[row.name] = [ensure_run(*pair) for pair in product(keys_by_name[row.name], seeds)]
        except UnavailableError as error:
            skip_reasons[row.name] = str(error)
    if not runs:
        raise UnavailableError(f"No row could be run. {next(iter(skip_reasons.values()))}")
    return runs, skip_reasons


def _load_user_runs(request: Request, spec: Spec, output_directory: Path) -> tuple[Spec, Runs]:
    """Replaces the table's last method with the --run_dir runs, and drops the other methods."""
    if request.seeds or request.folds:
        raise UserError("--seeds and --folds are for training, and --run_dir trains nothing.")
    measured_rows = [row for row in spec.rows if row.is_measured]
    last_row = ([row for row in measured_rows if not row.control] or measured_rows)[-1]
    command_line = CommandLine(plan.build_fit_arguments(request, spec, last_row))
    expected_method = resolve_module_class(command_line.method).method
    rows, runs, follows_protocol = [], {}, True
    for index, path in enumerate(dict.fromkeys(request.run_dir or [])):
        run = RunDirectory(path.expanduser())
        record = checkpoints.read_checkpoint(run.get_best_checkpoint())[KEY]
        if record["method"] != expected_method:
            raise UserError(
                f"{request.name} needs a run of {expected_method}, but {path} is of "
                f"{record['method']}."
            )
        held_out_yaws = spec.set.get("data.held_out_yaws")
        if held_out_yaws and record["data"].get("held_out_yaws") != held_out_yaws:
            raise UserError(
                f"{request.name} needs a run with --data.held_out_yaws '{held_out_yaws}'."
            )
        config = flatten_dict(run.read_settings(expected_method), ".")
        follows_protocol &= all(config.get(key) == value for key, value in spec.set.items())
        import_paths = _select_import_paths(spec, last_row, config)
        results_path = output_directory / f"results-run{index + 1}.json"
        rows.append(Row(str(path), last_row.config, last_row.method, reads=last_row.reads))
        runs[str(path)] = [plan.load_user_run(request, spec, run, import_paths, results_path)]

    controls = [
        row
        for row in spec.rows
        if row.control and (row.config, row.method) == (last_row.config, last_row.method)
    ]
    runs |= {row.name: runs[rows[-1].name] for row in controls}
    new_names = {last_row.name: rows[-1].name} | {row.name: row.name for row in controls}
    claims = [
        claim.rename_rows(new_names)
        for claim in spec.claims
        if all(name in new_names for name, _ in claim.cells)
    ]
    about = spec.about if follows_protocol else ""  # it describes the table's own settings
    return replace(
        spec, rows=[*controls, *rows], claims=claims, published_dataset="", about=about
    ), runs


def _select_import_paths(spec: Spec, row: Row, run_config: dict[str, Any]) -> dict[str, str]:
    """Returns the import paths that a run used and the table names too, and so are trusted."""
    config = flatten_dict(read_config(find_config(row.config)), ".") if row.config else {}
    table_settings = config | spec.set | row.settings
    return {
        key: str(value)
        for key in plan.IMPORTABLE_SETTINGS
        if is_import_path(value := table_settings.get(key)) and value == run_config.get(key)
    }


def _format_number_list(noun: str, numbers: list[int]) -> str:
    return f"{noun}{'s' if len(numbers) > 1 else ''} {', '.join(map(str, numbers))}"


def _build_caption(request: Request, table: Table, runs: Runs) -> str:
    spec, all_runs = table.spec, [run for row_runs in runs.values() for run in row_runs]
    all_results = [run.results for run in all_runs]
    training_data = dict.fromkeys(
        run.directory.read_settings()["data"]["dataset"] for run in all_runs
    )
    scored_data = dict.fromkeys(
        f"{results.describe_scored_images(scores)} ({scores['dataset']}, {scores['image_size']} px)"
        for scores in all_results
    )
    seeds = list(dict.fromkeys(scores["seed"] for scores in all_results))
    folds = [] if request.run_dir else list(dict.fromkeys(request.folds or spec.folds))
    repeats = [_format_number_list(noun, x) for noun, x in (("fold", folds), ("seed", seeds)) if x]
    sentences = [
        spec.about,
        f"Our figures: trained on {' or '.join(training_data)}, and scored on "
        f"{' or '.join(scored_data)}; {'; '.join(repeats)}.",
    ]
    run_counts = {len(row_runs) for row_runs in runs.values()}
    if max(run_counts) > 1:
        exception = "; a row without it was run once" if 1 in run_counts else ""
        sentences.append(f"± is the standard deviation over those{exception}.")
    image_sets = {(scores["data_hash"], scores["scored_on"]) for scores in all_results}
    if len(image_sets) > max(len(folds), 1):
        sentences.append("The rows were not all scored on the same images.")
    if any(row.published for row in spec.rows):
        sentences.append(f"Published figures are on {spec.published_dataset or 'other data'}.")
    if request.fit_arguments:
        sentences.append(f"Every run had the extra settings {' '.join(request.fit_arguments)}.")
    measured_metrics = {metric for (_, metric), values in table.values.items() if values}
    if missing_metrics := [metric for metric in spec.columns if metric not in measured_metrics]:
        sentences.append(f"No run has a figure for {', '.join(missing_metrics)}.")
    controls = dict.fromkeys(name for scores in all_results for name in scores["controls"])
    if missing_controls := [
        r.control for r in spec.rows if r.control and r.control not in controls
    ]:
        sentences.append(
            f"No run has the control {', '.join(missing_controls)}; they have "
            f"{', '.join(controls) or 'none'}."
        )
    return " ".join(filter(None, sentences))
