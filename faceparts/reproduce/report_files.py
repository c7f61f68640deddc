"""Writes a report's files, and refuses to overwrite any that `reproduce` did not write."""

from collections.abc import Iterable
from pathlib import Path

from PIL.PngImagePlugin import PngImageFile, PngInfo

from faceparts.errors import UserError
from faceparts.io.files import write_atomically, write_text
from faceparts.reproduce.figure import Figure
from faceparts.reproduce.tables import CSV_HEADER, Table
from faceparts.viz.pages import write_page

_CSV, _MARKDOWN, _LATEX, _PAGE = "table.csv", "table.md", "table.tex", "index.html"
_FIGURE_KEY = "faceparts figure"  # marks the metadata with the file name that `reproduce` wrote


def require_writable(directory: Path, file_names: Iterable[str] = ()) -> None:
    """Raises UserError if a table file or one of `file_names` exists outside an earlier report."""
    csv_path = directory / _CSV
    if csv_path.is_file() and csv_path.read_bytes().startswith(",".join(CSV_HEADER).encode()):
        return
    for name in (_CSV, _MARKDOWN, _LATEX, _PAGE, *file_names):
        if (directory / name).exists():
            raise UserError(f"{directory / name} is not from `reproduce`. Give another --out.")


def write_report(directory: Path, table: Table, caption: str, figures: list[Figure]) -> Path:
    """Replaces the report in `directory`, and returns the path of its HTML page."""
    file_names = [f"{figure.name}{suffix}" for figure in figures for suffix in (".png", ".pdf")]
    require_writable(directory, file_names)
    directory.mkdir(parents=True, exist_ok=True)
    write_text(directory / _CSV, table.format_csv())  # first: it marks the directory as a report
    write_text(directory / _MARKDOWN, table.format_markdown(caption))
    write_text(directory / _LATEX, table.format_latex())
    for path in [*directory.glob("*.png"), *directory.glob("*.pdf")]:
        if path.name not in file_names and _is_figure(path):  # of the previous table
            path.unlink()
    for figure in figures:
        _write_figure(directory, figure)
    write_page(
        directory / _PAGE,
        "report.html",
        title=table.spec.title,
        caption=caption,
        grid=table.build_grid(),
        claims=[(claim.text, *table.evaluate_claim(claim)) for claim in table.spec.claims],
        skip_reasons=table.skip_reasons,
        figures=figures,
        dataset=table.dataset,
        from_paper=bool(table.spec.published_dataset),
    )
    return directory / _PAGE


def _write_figure(directory: Path, figure: Figure) -> None:
    """Writes the PNG and the PDF, each with its own file name in its metadata."""
    png_name, pdf_name = f"{figure.name}.png", f"{figure.name}.pdf"
    metadata = PngInfo()
    metadata.add_text(_FIGURE_KEY, png_name)
    with write_atomically(directory / png_name) as stream:
        figure.image.save(stream, "PNG", pnginfo=metadata)
    with write_atomically(directory / pdf_name) as stream:
        figure.save_pdf(stream, {"Subject": f"{_FIGURE_KEY} {pdf_name}"})


def _is_figure(path: Path) -> bool:
    """Returns whether `_write_figure` wrote the file under this name. A renamed copy is the user's."""
    if path.suffix == ".pdf":
        return (
            path.is_file() and f"/Subject ({_FIGURE_KEY} {path.name})".encode() in path.read_bytes()
        )
    try:
        with PngImageFile(path) as image:
            return image.info.get(_FIGURE_KEY) == path.name
    except (OSError, SyntaxError):  # Pillow raises SyntaxError for a file that is not a PNG
        return False
