"""`faceparts compare`: compares the settings and metrics of runs."""

from pathlib import Path

from faceparts.cli.arguments import Parser
from faceparts.cli.terminal import print_table
from faceparts.training.compare import Comparison
from faceparts.training.run_summary import find_runs


def main(arguments: list[str]) -> None:
    parser = Parser(
        "faceparts compare",
        description="Show the settings that differ, and each metric's mean and std over seeds.",
    )
    parser.add_argument(
        "runs",
        nargs="+",
        type=Path,
        metavar="RUN",
        help="a run directory, a directory of runs, or one of a run's results files",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="also write Markdown and CSV there")
    options = parser.parse_intermixed_args(arguments)
    comparison = Comparison(find_runs(options.runs))
    for table in comparison.build_tables():
        print_table(table, numeric_columns=range(1, len(table[0])))
    for note in comparison.notes:
        print(note)
    for path in comparison.write_files(options.out) if options.out else []:
        print(f"Wrote {path}")
