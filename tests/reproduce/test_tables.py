import csv
import io
from html.parser import HTMLParser
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from PIL import Image

from faceparts.errors import UserError
from faceparts.io import markup
from faceparts.reproduce import specs, view_figures
from faceparts.reproduce.figure import Figure, FigureContext, add_legend, create_plot
from faceparts.reproduce.report_files import write_report
from faceparts.reproduce.specs import Claim, Row, Spec
from faceparts.reproduce.tables import Table

TEXTS = [
    "<script>alert(1)</script> 50% & a_b",
    "[12] Zhang et al. ![x](y)",
    "*Ours* __init__ _a_ `b` ~~c~~",
    "# a | b \\| c \\ #",
    "> &amp; &#60;",
    "1. first",
    "- item",
    "---",
    "+ $\\nocommand{$",
    "=1+1",
    "@SUM(1)",
]


def build_table(text):
    """Returns a table that has `text` in every field that takes text."""
    rows = [Row(text, "mvp", published=[1]), Row(f"{text} B", "mvp")]
    spec = Spec(text, rows, text, text, {text: text}, [Claim(text, [text], text)])
    return Table(spec, {text: text}, {(text, text): [-2.0]}, {f"{text} B": text})


def extract_texts(html):
    """Returns the text nodes in the body, which any injected markup would split or remove."""
    texts, parser = [], HTMLParser()
    parser.handle_data = lambda data: texts.append(data.strip())
    parser.feed(html.rpartition("<body>")[2])
    return list(filter(None, texts))


def list_expected_cells(text):
    rows = [
        ["Method", "Data set", text],
        [text, text, "-2.00"],
        [text, f"published: {text}", "1"],
        [f"{text} B", text, "not run"],
    ]
    return [text, text, *(cell for row in rows for cell in row), f"{text} B was not run. {text}"]


@pytest.mark.parametrize("text", TEXTS)
def test_markdown_renders_text_literally(text):
    html = (
        MarkdownIt()
        .enable(["table", "strikethrough"])
        .render(build_table(text).format_markdown(text))
    )
    claim = ["Held", f": {text} ({text} -2.00)."]
    assert extract_texts(html) == [*list_expected_cells(text), *claim]


@pytest.mark.parametrize("text", TEXTS)
def test_html_renders_text_literally(text):
    html = write_report(Path("report"), build_table(text), text, []).read_text()
    claim = [f"The paper's claims, on {text}", "Held:", text, f"({text} -2.00)"]
    assert extract_texts(html) == [*list_expected_cells(text), *claim]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@SUM(1)", "\t=1+1"])
def test_csv_has_no_formula_in_any_column(text):
    record = list(csv.reader(io.StringIO(build_table(text).format_csv())))[1]
    escaped = f"'{text}"
    assert record == [escaped, escaped, "-2.0", "", "1", escaped, "1", escaped]


def test_csv_carriage_return_starts_no_record():
    stream = io.StringIO(markup.format_csv([["a\r=1+1", 2]]), newline="")
    assert list(csv.reader(stream)) == [["a\n=1+1", "2"]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[12] Zhang", "{[}12{]} Zhang"),
        ("*Ours", "{*}Ours"),
        ("a<b>c|d", r"a\textless{}b\textgreater{}c\textbar{}d"),
        ("50% & a_b #$", r"50\% \& a\_b \#\$"),
        (r"\input{x}~^", r"\textbackslash{}input\{x\}\textasciitilde{}\textasciicircum{}"),
        ("--flag\n\nb", "-{}-flag b"),
    ],
)
def test_latex_escapes_every_column(text, expected):
    lines = build_table(text).format_latex().splitlines()
    assert lines[1] == r"\begin{tabular}{llr}"
    assert lines[3] == rf"Method & Data set & {expected} \\"
    assert lines[5:7] == [
        rf"{expected} & {expected} & -2.00 \\",
        rf"{expected} & published: {expected} & 1 \\",
    ]


def test_latex_has_booktabs_rules_and_typeset_headings():
    spec = Spec("", [Row("Ours", "mvp")], columns={"error": "NME_L, 5 points"})
    lines = (
        Table(spec, {"Ours": "mtfl"}, {("Ours", "error"): [1.0]}, {}).format_latex().splitlines()
    )
    assert lines[2:7:2] == [r"\toprule", r"\midrule", r"\bottomrule"]
    assert r"NME$_{\mathrm{L}}$,\\5 points" in lines[3]
    assert lines[5] == r"Ours & MTFL & 1.00 \\"


def test_plot_legends_show_row_names_literally():
    names = ["_private", "$\\nocommand{$"]
    plot, axes = create_plot()
    for name in names:
        axes.plot([0, 1], label=name)
    add_legend(axes, axes)
    assert Figure("plot", "", plot).image.width > 0
    assert [text.get_text() for text in axes.get_legend().get_texts()] == names
    metric = "rank1_by_yaw/0"
    spec = Spec("", [Row(name, "mvp") for name in names], columns={metric: ""})
    table = Table(spec, {}, {(name, metric): [1.0] for name in names}, {})
    assert view_figures.draw_by_view(FigureContext({}, table)).name == "by-view"


@pytest.mark.parametrize(
    ("rising", "slack", "expected"),
    [
        (["a", "b"], 0, "Held"),
        (["b", "a"], 0, "Did not hold"),
        (["b", "a"], 1, "Held"),
        (["a", "c"], 0, "Not tested"),
    ],
)
def test_claim_verdicts(rising, slack, expected):
    table = Table(specs.load_spec("table2"), {}, {("a", "m"): [1.0, 3.0], ("b", "m"): [2.5]}, {})
    assert table.evaluate_claim(Claim("", rising, "m", slack=slack))[0] == expected


def write_figures(*names):
    figures = [Figure(name, "", Image.new("RGB", (2, 2))) for name in names]
    write_report(Path(), build_table("A"), "", figures)


def test_report_does_not_overwrite_a_users_image():
    Path("parts.png").write_text("mine")
    with pytest.raises(UserError, match=r"parts\.png is not from `reproduce`"):
        write_figures("parts")
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"parts.png": "mine"}


def test_report_removes_only_the_previous_reports_figures():
    write_figures("parts", "hierarchy")
    Path("copy.png").write_bytes(Path("hierarchy.png").read_bytes())
    Path("copy.pdf").write_bytes(Path("hierarchy.pdf").read_bytes())
    Path("notes.png").write_text("mine")
    write_figures("parts")
    assert {path.stem for path in Path().glob("*.png")} == {"parts", "copy", "notes"}
    assert {path.stem for path in Path().glob("*.pdf")} == {"parts", "copy"}


def test_pdf_figures_are_lossless_and_plots_are_vector_graphics():
    plot, axes = create_plot()
    axes.plot([0, 1])
    figures = [Figure("plot", "", plot), Figure("faces", "", Image.effect_noise((32, 16), 50))]
    write_report(Path(), build_table("A"), "", figures)
    plot_pdf, faces_pdf = Path("plot.pdf").read_bytes(), Path("faces.pdf").read_bytes()
    assert b"/Subtype /Image" not in plot_pdf
    assert b"/FontFile2" in plot_pdf
    assert b"/Width 32" in faces_pdf
    assert b"DCTDecode" not in faces_pdf
