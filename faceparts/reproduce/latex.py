"""Formats a report's table for a paper, with the rules of the booktabs package."""

import re
from collections.abc import Sequence

from faceparts.io.markup import escape_latex

_DATASET_TITLES = {
    "rendered": "Rendered",
    "london": "London",
    "pointing04": "Pointing'04",
    "multipie": "Multi-PIE",
    "bp4d": "BP4D",
    "celeba": "CelebA",
    "celebamask": "CelebAMask-HQ",
    "mtfl": "MTFL",
    "300w": "300-W",
    "fairface": "FairFace",
    "cfp": "CFP",
}
_SUBSCRIPTED_METRIC = re.compile(r"\bNME\\_(L|DL)\b")  # as the paper prints them


def format_latex_table(grid: Sequence[Sequence[str]]) -> str:
    """Returns a `tabular` of `Table.build_grid`'s header and rows: method, data set, then values."""
    header, *rows = grid
    body = [
        [method, _DATASET_TITLES.get(dataset, dataset), *values]
        for method, dataset, *values in rows
    ]
    lines = [
        r"% Needs \usepackage{booktabs}",
        rf"\begin{{tabular}}{{{'ll'.ljust(len(header), 'r')}}}",
        r"\toprule",
        " & ".join(map(_format_heading, header)) + r" \\",
        r"\midrule",
        *(" & ".join(map(escape_latex, row)) + r" \\" for row in body),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join([*lines, ""])


def _format_heading(heading: str) -> str:
    """Breaks the heading into lines after its commas, so that its column stays narrow."""
    text = _SUBSCRIPTED_METRIC.sub(r"NME$_{\\mathrm{\1}}$", escape_latex(heading))
    lines = re.split(r"(?<=,) (?=\w)", text)  # a unit such as % stays on its line
    if len(lines) == 1:
        return text
    return r"\begin{tabular}[b]{@{}r@{}}" + r"\\".join(lines) + r"\end{tabular}"
