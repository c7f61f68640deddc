"""Generates the manual's tables from the files in docs/measured/, so that none is copied by hand.

`python -m docs.tables [REPORT...]` copies each report directory's table.md there, under the
directory's name, and regenerates the pages. A page calls the names in `_PROLOGUE` between cog's markers.
"""

import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from cogapp import Cog

DOCS = Path(__file__).parent
MEASURED_DIRECTORY = DOCS / "measured"
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
_MARKERS = "<!--[[[cog ]]]--> <!--[[[end]]]-->"  # HTML comments; a plain ]]] occurs in code samples
_PROLOGUE = (
    "from docs.tables import print_benchmark as bench, print_claims as claims, "
    "print_table as table, read_cell as cell"
)
_CLAIM_PATTERN = re.compile(r"^- \*\*(.+?)\*\*: (.+?) \(", re.MULTILINE)


def _read_report(name: str) -> str:
    return (MEASURED_DIRECTORY / f"{name}.md").read_text(encoding="utf-8")


def _read_grid(name: str) -> list[list[str]]:
    """Returns the cells of a report's table: the header, the rule, and then each row."""
    lines = _read_report(name).splitlines()
    return [line[2:-2].split(" | ") for line in lines if line.startswith("| ")]


def read_cell(name: str, row: str, column: str) -> str:
    """Returns one measured figure, without its standard deviation, for use in a sentence."""
    header, _, *body = _read_grid(name)
    cells = next(cells for cells in body if cells[0] == row)
    return cells[header.index(column)].partition(" ± ")[0]


def print_claims(sources: dict[str, str]) -> None:
    """Prints the verdict on each claim of the reports that `sources` maps to their labels."""
    print("| Source | Claim | Verdict |\n| --- | --- | --- |")
    for name, label in sources.items():
        for verdict, claim in _CLAIM_PATTERN.findall(_read_report(name)):
            print(f"| {label} | {claim} | {verdict} |")


def print_table(name: str, columns: Sequence[str] = (), rows: Sequence[str] = ()) -> None:
    """Prints a report's table, or only the `columns` and `rows` with those headings."""
    header, rule, *body = _read_grid(name)
    if missing := {*columns} - {*header} | {*rows} - {cells[0] for cells in body}:
        raise ValueError(f"docs/measured/{name}.md has no {missing.pop()!r}.")
    if rows:
        body = [cells for row in rows for cells in body if cells[0] == row]
    value_indices = [header.index(column) for column in columns] or range(2, len(header))
    body = [cells for cells in body if any(cells[index] for index in value_indices)]
    has_several_datasets = len({cells[1] for cells in body}) > 1
    label_indices = [0, 1] if has_several_datasets else [0]
    for cells in (header, rule, *body):
        print(f"| {' | '.join(cells[index] for index in (*label_indices, *value_indices))} |")


def print_benchmark(section: str) -> None:
    """Prints the stored output of `make bench ONLY=<section>`."""
    path = MEASURED_DIRECTORY / f"bench-{section}.md"
    placeholder = f"Not measured. `make bench ONLY={section}` does it."
    print(path.read_text(encoding="utf-8").strip() if path.exists() else placeholder)


def run_cog(*arguments: object) -> int:
    """Runs cog with the options and pages in `arguments`, and returns its exit status."""
    options = ["-P", "-U", "--verbosity=1", f"--markers={_MARKERS}", "-p", _PROLOGUE]
    return Cog().main(["cog", *options, *map(str, arguments)])


if __name__ == "__main__":
    for directory in map(Path, sys.argv[1:]):
        shutil.copyfile(directory / "table.md", MEASURED_DIRECTORY / f"{directory.name}.md")
    sys.exit(run_cog("-r", *PAGES))
