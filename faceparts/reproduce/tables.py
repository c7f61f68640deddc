"""A table of measured and published values, and its Markdown, CSV and LaTeX forms."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from faceparts.io import markup
from faceparts.io.cells import flatten_dict
from faceparts.reproduce.latex import format_latex_table
from faceparts.reproduce.plan import TestedRun
from faceparts.reproduce.specs import Claim, Row, Spec
from faceparts.training.compare import (
    compute_mean_and_std,
    format_mean_and_std,
    round_mean_and_std,
)

CSV_HEADER = "method metric mean std seeds dataset published published_dataset".split()
_TEXT_COLUMN_COUNT = 2  # the method and the data set

Values = dict[tuple[str, str], list[float]]  # by row name and metric, one value per run


def collect_metrics(row: Row, run: TestedRun) -> dict[str, float]:
    """Returns a run's metrics and last logged values, or its control's, under the row's names."""
    if row.control:
        metrics = flatten_dict(run.results["controls"].get(row.control, {}))
    else:
        history = run.directory.read_history()
        logged = {key: float(cell) for record in history for key, cell in record.items() if cell}
        controls = flatten_dict({"control": run.results["controls"]})
        metrics = logged | controls | flatten_dict(run.results["metrics"])
    for name, source in row.reads.items():
        metrics |= {
            name + key.removeprefix(source): value
            for key, value in metrics.items()
            if f"{key}/".startswith(f"{source}/")
        }
    return metrics


@dataclass
class Table:
    """The values of a specification's rows.

    Attributes:
        spec: The specification.
        datasets: The data set that each row was scored on, by row name.
        values: The measured values.
        skip_reasons: Why a row was not run, by row name.
    """

    spec: Spec
    datasets: dict[str, str]
    values: Values
    skip_reasons: dict[str, str]

    @property
    def dataset(self) -> str:
        """The names of all scored data sets, as a phrase."""
        return " and ".join(dict.fromkeys(self.datasets.values()))

    def get_values(self, row_name: str, metric: str) -> list[float]:
        return self.values.get((row_name, metric), [])

    def compute_mean(self, row_name: str, metric: str) -> float | None:
        return compute_mean_and_std(self.get_values(row_name, metric))[0]

    def _get_published_values(self, row: Row) -> dict[str, float | None]:
        return dict(zip(self.spec.columns, row.published, strict=False))

    def build_grid(self) -> list[list[str]]:
        """Returns the header, then each row's measured and published cells, as unescaped text."""
        columns = self.spec.columns
        grid = [["Method", "Data set", *columns.values()]]
        for row in self.spec.rows:
            if row.is_measured:
                cells = [format_mean_and_std(self.get_values(row.name, m)) for m in columns]
                if cells and not any(cells):
                    cells[0] = "not run" if row.name in self.skip_reasons else "no labels"
                grid.append([row.name, self.datasets.get(row.name, self.dataset), *cells])
            if row.published:
                values = map(self._get_published_values(row).get, columns)
                cells = ["" if value is None else f"{value:g}" for value in values]
                grid.append([row.name, f"published: {self.spec.published_dataset}", *cells])
        return grid

    def evaluate_claim(self, claim: Claim) -> tuple[str, str]:
        """Returns "Held", "Did not hold" or "Not tested", and the evidence."""
        means = [mean for cell in claim.cells if (mean := self.compute_mean(*cell)) is not None]
        if len(means) < len(claim.cells):
            return "Not tested", "a figure that it needs is missing"
        holds = all(
            current > claim.factor * previous - claim.slack for previous, current in pairwise(means)
        )
        labels = (
            name if claim.metric else f"{name} ({self.spec.columns.get(metric, metric)})"
            for name, metric in claim.cells
        )
        evidence = (f"{label} {mean:.2f}" for label, mean in zip(labels, means, strict=True))
        return "Held" if holds else "Did not hold", ", ".join(evidence)

    def format_markdown(self, caption: str) -> str:
        lines = [
            f"# {markup.escape_markdown_block(self.spec.title)}",
            "",
            markup.escape_markdown_block(caption),
            "",
            markup.format_markdown_table(self.build_grid(), _TEXT_COLUMN_COUNT),
            "",
        ]
        for name, reason in self.skip_reasons.items():
            lines.append(f"- {markup.escape_markdown_block(f'{name} was not run. {reason}')}")
        for claim in self.spec.claims:
            verdict, evidence = self.evaluate_claim(claim)
            lines.append(
                f"- **{verdict}**: {markup.escape_markdown(f'{claim.text} ({evidence}).')}"
            )
        return "\n".join([*lines, ""])

    def format_csv(self) -> str:
        records: list[list[Any]] = [CSV_HEADER]
        for row in self.spec.rows:
            dataset = self.datasets.get(row.name, self.dataset) if row.is_measured else None
            for metric in self.spec.columns:
                values = self.get_values(row.name, metric)
                published = self._get_published_values(row).get(metric)
                if values or published is not None or row.name in self.skip_reasons:
                    measured = [*round_mean_and_std(values), len(values), dataset]
                    source = None if published is None else self.spec.published_dataset
                    records.append([row.name, metric, *measured, published, source])
        return markup.format_csv(records)

    def format_latex(self) -> str:
        return format_latex_table(self.build_grid())
