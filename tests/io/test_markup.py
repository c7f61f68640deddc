import pytest

from faceparts.io import markup


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a|b *c* <d> [e]", r"a\|b \*c\* \<d> \[e]"),
        ("__init__ $x$", r"\_\_init\_\_ \$x\$"),
        ("~~old~~ &amp;", r"\~\~old\~\~ \&amp;"),
        ("nme_dl, 5 & more", "nme_dl, 5 & more"),
    ],
)
def test_markdown_cell_escapes_only_markup(text, expected):
    assert markup.format_markdown_table([["name"], [text]], 1).splitlines()[2] == f"| {expected} |"
