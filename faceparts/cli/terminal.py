"""Tables for the terminal."""

import shutil
from collections.abc import Collection, Sequence

from rich import box
from rich.console import Console
from rich.table import Table


def print_table(rows: Sequence[Sequence[str]], numeric_columns: Collection[int]) -> None:
    """Prints `rows`, of which the first is the header.

    The columns with an index in `numeric_columns` are right-aligned. Only the others wrap.
    """
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(rows[0]):
        if index in numeric_columns:
            column_width = max(len(row[index]) for row in rows[1:] or rows)
            table.add_column(heading, justify="right", overflow="fold", min_width=column_width)
        else:
            table.add_column(heading, no_wrap=index == 0, overflow="fold")
    for row in rows[1:]:
        table.add_row(*row)
    # Output to a file needs no wrapping, and cells hold the user's text, which is not rich markup.
    width = shutil.get_terminal_size((200, 0)).columns
    Console(width=width, markup=False, emoji=False, highlight=False).print(table, crop=False)
