"""Escapes arbitrary text for Markdown, LaTeX and CSV, so that it is displayed literally."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from faceparts.io.cells import escape_text_cell

_MARKDOWN_INLINE_SYNTAX = re.compile(
    r"""[\\|<\[`*~$]
    | &(?=\#?\w+;)  # an entity
    | (?<![^\W_])_ | _(?![^\W_])  # an underscore between letters or digits is not emphasis
    """,
    re.VERBOSE,
)
# Headings, block quotes, list markers and thematic breaks.
_MARKDOWN_BLOCK_SYNTAX = re.compile(r"^(\d*)([#>+-]|(?<=\d)[.)](?= |$))")
_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "%_&#${}"}
    # At the start of a row, the preceding \\ would take these as its argument.
    | {character: "{" + character + "}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "°": r"$^\circ$",
    }
)
_LATEX_LIGATURE = re.compile(r"([-',])(?=\1)")


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def escape_markdown(text: str) -> str:
    """Escapes `text` for a table cell or the middle of a line."""
    return _MARKDOWN_INLINE_SYNTAX.sub(r"\\\g<0>", _collapse_whitespace(text))


def escape_markdown_block(text: str) -> str:
    """Escapes `text` for a whole paragraph, list item or heading."""
    escaped = _MARKDOWN_BLOCK_SYNTAX.sub(r"\1\\\2", escape_markdown(text))
    return re.sub(r" (#+)$", r" \\\1", escaped)  # a heading's optional closing sequence


def format_markdown_table(rows: Sequence[Sequence[str]], text_column_count: int) -> str:
    """Formats `rows`, header first. Columns after the first `text_column_count` align right."""
    rule = ["---" if index < text_column_count else "---:" for index in range(len(rows[0]))]
    header, *body = ([escape_markdown(cell) for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))


def escape_latex(text: str) -> str:
    """Escapes `text` for a cell of a tabular."""
    return _LATEX_LIGATURE.sub(r"\1{}", _collapse_whitespace(text).translate(_LATEX_ESCAPES))


def format_csv(rows: Iterable[Sequence[str | float | None]]) -> str:
    """Formats `rows` so that a spreadsheet evaluates no string cell as a formula."""
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    for row in rows:
        # The writer leaves a carriage return unquoted, where it would start a new record.
        writer.writerow(
            escape_text_cell(re.sub(r"\r\n?", "\n", cell)) if isinstance(cell, str) else cell
            for cell in row
        )
    return stream.getvalue()
