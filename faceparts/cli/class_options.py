"""The options of `predict` and `export` that name the user's own classes."""

from argparse import ArgumentParser


def add_class_options(parser: ArgumentParser) -> None:
    """Adds options whose values are stored as `method`, `encoder` and `grouping`."""
    group = parser.add_argument_group(
        "your own classes",
        "A checkpoint imports nothing, so name any class of yours that it was trained with.",
    )
    group.add_argument("--method", metavar="CLASS", help="such as mine.MyParts")
    for name in ("encoder", "grouping"):
        group.add_argument(
            f"--model.{name}", dest=name, metavar="CLASS", help=f"such as mine.My{name.title()}"
        )
