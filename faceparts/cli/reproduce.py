"""`faceparts reproduce`: trains the runs that a table or figure needs, and writes its report."""

import logging
from pathlib import Path

from faceparts.cli.arguments import Parser
from faceparts.reproduce import specs
from faceparts.reproduce.notices import RepeatedNoticeFilter


def main(arguments: list[str]) -> None:
    parser = Parser(
        "faceparts reproduce",
        description="Train the runs that a table or figure needs, and write its report.",
        epilog="Any other option, such as --trainer.max_epochs 2, is passed to every `fit`.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("name", metavar="NAME", help="such as table2, or your own table.yaml; `list` lists ours")
    add("--out", type=Path, metavar="DIR", help="default: reports/NAME")
    add("--data.dataset", dest="dataset", metavar="NAME", help="default: the table's, or rendered")
    add("--data.root", dest="root", metavar="DIR", help="that data set's directory")
    add("--test_dataset", metavar="NAME", help="for table3: the second data set")
    add("--test_root", metavar="DIR", help="its directory")
    add("--seeds", type=int, nargs="+", metavar="N", help="default: the table's, or 0")
    add("--folds", type=int, nargs="+", metavar="N", help="CFP's folds; default: the table's")
    add("--runs", type=Path, default=Path("runs/reproduce"), metavar="DIR", help="where to train")
    add("--run_dir", type=Path, action="append", metavar="DIR", help="report on this run instead")
    options, fit_arguments = parser.parse_known_args(arguments)
    if options.name == "list":
        for name in specs.list_table_names():
            print(f"{name:12} {specs.load_spec(name).title}")
        return
    from faceparts.reproduce.plan import Request
    from faceparts.reproduce.report import create_report

    for handler in logging.getLogger("faceparts").handlers:
        handler.addFilter(RepeatedNoticeFilter())
    table, caption, page_path = create_report(Request(**vars(options), fit_arguments=fit_arguments))
    print(f"{table.format_markdown(caption)}\nOpen {page_path}")
