"""Compares runs: the conditions that differ, and each metric's mean and std over seeds."""

import json
import math
import statistics
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from faceparts.errors import UserError
from faceparts.io.files import write_text
from faceparts.io.markup import escape_markdown_block, format_csv, format_markdown_table
from faceparts.training.run_summary import (
    SCORED_DATA_KEY,
    SCORED_SPLIT_KEY,
    InitialCheckpoint,
    RunSummary,
)

_MARKDOWN_TITLE = "# Runs compared"
_CSV_HEADER = ["runs", "metric", "mean", "std", "seeds"]
_METRIC_COUNT_PER_RUN = 3

Rows = list[list[str]]  # a table, header first


def compute_mean_and_std(values: list[float]) -> tuple[float | None, float | None]:
    """Returns the mean and the sample standard deviation. Each is None if it is undefined."""
    if len(values) < 2:
        return (float(values[0]) if values else None), None
    if not all(map(math.isfinite, values)):  # `statistics.stdev` raises on these
        return sum(values) / len(values), math.nan
    return statistics.fmean(values), statistics.stdev(values)


def format_mean_and_std(values: list[float]) -> str:
    """Returns "12.00 ± 2.83" for several values, "12.00" for one, and "" for none."""
    return " ± ".join(f"{x:.2f}" for x in compute_mean_and_std(values) if x is not None)


def round_mean_and_std(values: list[float]) -> list[float | None]:
    """Returns the two cells of a CSV row."""
    return [None if x is None else round(x, 4) for x in compute_mean_and_std(values)]


class Comparison:
    """Groups the runs that differ only in their seed.

    Attributes:
        groups: The runs of each group, by its name: A, B and so on.
        notes: Sentences on unfinished, untested or incomparable runs.
    """

    def __init__(self, runs: list[RunSummary]) -> None:
        groups: list[list[RunSummary]] = []
        for run in runs:
            matches = (g for g in groups if all(_is_replicate(run, other) for other in g))
            if group := next(matches, None):
                group.append(run)
            else:
                groups.append([run])
        self.groups = {_format_group_name(index): group for index, group in enumerate(groups)}
        self.notes = [note for run in runs for note in run.notes]
        if any(row[0] in (SCORED_SPLIT_KEY, SCORED_DATA_KEY) for row in self._build_differences()):
            self.notes.append("The runs were scored on different images.")

    def build_tables(self) -> list[Rows]:
        """Returns those of the tables of runs, of differences and of metrics that have a row."""
        differences = [["setting", *self.groups], *self._build_differences()]
        metrics = [["mean ± std over seeds", *self.groups]]
        for name, values_by_group in self._collect_values().items():
            metrics.append([name, *map(format_mean_and_std, values_by_group)])
        return [table for table in (self._build_run_table(), differences, metrics) if table[1:]]

    def write_files(self, output_directory: Path) -> list[Path]:
        """Writes compare.md and compare.csv, and returns their paths.

        Raises:
            UserError: If either file exists and is not from `compare`.
        """
        markdown_path, csv_path = output_directory / "compare.md", output_directory / "compare.csv"
        for path, prefix in ((markdown_path, _MARKDOWN_TITLE), (csv_path, ",".join(_CSV_HEADER))):
            if path.exists() and not path.read_bytes().startswith(prefix.encode()):
                raise UserError(f"{path} exists and is not from `compare`. Give another --out.")
        output_directory.mkdir(parents=True, exist_ok=True)
        tables = [format_markdown_table(table, 1) for table in self.build_tables()]
        blocks = [_MARKDOWN_TITLE, *tables, *map(escape_markdown_block, self.notes)]
        write_text(markdown_path, "\n\n".join(blocks) + "\n")
        write_text(csv_path, self._format_csv())
        return [markdown_path, csv_path]

    @property
    def _runs(self) -> list[RunSummary]:
        return [run for group in self.groups.values() for run in group]

    def _build_run_table(self) -> Rows:
        names = _collect_keys(run.metrics for run in self._runs)[:_METRIC_COUNT_PER_RUN]
        rows = [["run", "group", "seed", *names]]
        for group_name, group in self.groups.items():
            for run in group:
                cells = (f"{run.metrics[n]:.2f}" if n in run.metrics else "" for n in names)
                rows.append([run.name, group_name, str(run.seed), *cells])
        return rows

    def _build_differences(self) -> Rows:
        """Returns a row for each condition that differs between groups, with no header."""
        cells_by_key: dict[str, list[str]] = {}
        for phase in _collect_keys(run.conditions for run in self._runs):
            by_group = [
                next((run.conditions[phase] for run in group if phase in run.conditions), None)
                for group in self.groups.values()
            ]
            recorded = [conditions for conditions in by_group if conditions is not None]
            for key in _collect_keys(recorded):
                if any(conditions.get(key) != recorded[0].get(key) for conditions in recorded):
                    cells_by_key[key] = [
                        "" if conditions is None else _format_value(conditions.get(key))
                        for conditions in by_group
                    ]

        def repeats_config(key: str) -> bool:
            config_cells = cells_by_key.get(key.removeprefix("test "))
            if not key.startswith("test ") or config_cells is None:
                return False
            pairs = zip(cells_by_key[key], config_cells, strict=True)
            return all(cell in ("", config_cell) for cell, config_cell in pairs)

        return [[key, *cells] for key, cells in cells_by_key.items() if not repeats_config(key)]

    def _collect_values(self) -> dict[str, list[list[float]]]:
        """Returns each group's values of each metric, and then of each control."""
        values = {}
        for attribute, prefix in (("metrics", ""), ("controls", "control/")):
            for name in _collect_keys(getattr(run, attribute) for run in self._runs):
                values[prefix + name] = [
                    [x for run in group if (x := getattr(run, attribute).get(name)) is not None]
                    for group in self.groups.values()
                ]
        return values

    def _format_csv(self) -> str:
        """Formats a row per group and metric, with a column for each condition that differs."""
        differences, groups = self._build_differences(), list(self.groups.values())
        entries = [
            (index, metric, values)
            for metric, values_by_group in self._collect_values().items()
            for index, values in enumerate(values_by_group)
            if values
        ]
        listed_indices = {index for index, _, _ in entries}
        entries += [(index, "", []) for index in range(len(groups)) if index not in listed_indices]
        rows: list[list[Any]] = [[*_CSV_HEADER, *(row[0] for row in differences)]]
        for index, metric, values in entries:
            run_names = " ".join(run.name for run in groups[index])
            conditions = (row[1 + index] for row in differences)
            rows.append([run_names, metric, *round_mean_and_std(values), len(values), *conditions])
        return format_csv(rows)


def _is_replicate(first: RunSummary, second: RunSummary) -> bool:
    """Returns whether two runs are independent samples of one experiment.

    A phase that only one of them has reached is no difference. Within a phase, a missing key counts
    as null. A second run of the same seed is not an independent sample.
    """
    return first.seed != second.seed and all(
        first.conditions[phase].get(key) == second.conditions[phase].get(key)
        for phase in first.conditions.keys() & second.conditions.keys()
        for key in first.conditions[phase] | second.conditions[phase]
    )


def _collect_keys(mappings: Iterable[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(key for mapping in mappings for key in mapping))


def _format_value(value: Any) -> str:
    return str(value) if isinstance(value, str | InitialCheckpoint) else json.dumps(value)


def _format_group_name(index: int) -> str:
    """Returns A to Z, then AA, AB and so on."""
    prefix = _format_group_name(index // 26 - 1) if index >= 26 else ""
    return prefix + chr(ord("A") + index % 26)
