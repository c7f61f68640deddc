"""The inputs of a report's figures, and the drawing functions that they share."""

import io
import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from faceparts import draw
from faceparts.methods.predictor import build_predictor
from faceparts.reproduce.plan import TestedRun
from faceparts.reproduce.tables import Table
from faceparts.training.test import open_checkpoint
from faceparts.viz.pages import encode_data_url

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Plot

log = logging.getLogger(__name__)

_MIN_LABEL_WIDTH = 230  # pixels


@dataclass
class Figure:
    """An image or a plot in a report.

    Attributes:
        name: The stem of its PNG and PDF files.
        caption: Its caption on the page.
        content: An image, or a Matplotlib figure, which the PDF keeps as vector graphics.
        explorer: The data of an interactive hierarchy explorer to show below it, if any.
    """

    name: str
    caption: str
    content: "Image.Image | Plot"
    explorer: dict[str, Any] | None = None

    @cached_property
    def image(self) -> Image.Image:
        if isinstance(self.content, Image.Image):
            return self.content
        stream = io.BytesIO()
        self.content.savefig(stream, format="png")
        return Image.open(stream)

    @property
    def url(self) -> str:
        return encode_data_url(self.image)

    def save_pdf(self, stream: BinaryIO, metadata: dict[str, str]) -> None:
        import matplotlib.image

        if isinstance(self.content, Image.Image):  # Pillow's own PDF writer compresses it as JPEG
            pixels = np.asarray(self.content.convert("RGB"))
            matplotlib.image.imsave(stream, pixels, format="pdf", metadata=metadata)
            return
        with matplotlib.rc_context({"pdf.fonttype": 42}):  # publishers reject Type 3 fonts
            self.content.savefig(stream, format="pdf", metadata=metadata)


@dataclass
class FigureContext:
    """Loads the models and the data of a table's rows on demand.

    Attributes:
        runs: Each method's run of the first seed, by row name.
        table: The measured values. A figure may add its own.
    """

    runs: dict[str, TestedRun]
    table: Table
    _experiments: dict[str, Any] = field(default_factory=dict)

    def _load_experiment(self, row_name: str) -> Any:
        if row_name not in self._experiments:
            run = self.runs[row_name]
            arguments = [f"--run_dir={run.directory.path}", *run.test_arguments]
            self._experiments[row_name] = open_checkpoint(arguments)[0]
        return self._experiments[row_name]

    def load_module(self, row_name: str) -> Any:
        """Returns a row's frozen LightningModule."""
        return self._load_experiment(row_name).model.eval().requires_grad_(False)

    def load_network(self, row_name: str) -> Any:
        """Returns a row's frozen network: any module that implements a protocol in `types`."""
        return build_predictor(self.load_module(row_name))

    def select_rows(self, *row_names: str) -> "FigureContext":
        """Returns a context of these rows. Its data, and so its image size, are the last one's."""
        return replace(self, runs={name: self.runs[name] for name in row_names})

    @property
    def last_row_name(self) -> str:
        """The row that a figure of a single model shows."""
        return list(self.runs)[-1]

    @property
    def datamodule(self) -> Any:
        return self._load_experiment(self.last_row_name).datamodule

    def sample_faces(self, count: int) -> dict[str, Tensor]:
        """Returns a batch of scored faces at evenly spaced indices, which avoids selection bias."""
        loader = self.datamodule.test_dataloader()[1]
        indices = torch.linspace(0, len(loader.rows) - 1, min(count, len(loader.rows))).long()
        return dict(self.datamodule.as_floats(loader.fetch(loader.rows[indices.numpy()])))


DrawFunction = Callable[[FigureContext], Figure | None]


def filter_rows(is_supported: Callable[[Any], bool]) -> Callable[[DrawFunction], DrawFunction]:
    """Restricts a figure to the rows whose network `is_supported`, and skips it if none is."""

    def decorate(draw_figure: DrawFunction) -> DrawFunction:
        @wraps(draw_figure)
        def draw_supported_rows(context: FigureContext) -> Figure | None:
            names = [name for name in context.runs if is_supported(context.load_network(name))]
            if not names:
                figure_name = draw_figure.__name__.removeprefix("draw_")
                log.info("Skipped the figure %s: no row's method supports it.", figure_name)
                return None
            return draw_figure(context.select_rows(*names))

        return draw_supported_rows

    return decorate


def stack_labelled_images(images: dict[str, Image.Image]) -> Image.Image:
    """Stacks `images` vertically, each with its key as a label on its left."""
    top, font = 0, ImageFont.load_default(15)
    left = max(_MIN_LABEL_WIDTH, *(round(font.getlength(label)) + 16 for label in images))
    width = left + max(image.width for image in images.values())
    canvas = Image.new("RGB", (width, sum(image.height + 4 for image in images.values())), "white")
    for label, image in images.items():
        ImageDraw.Draw(canvas).text((8, top + image.height // 2), label, "black", font, anchor="lm")
        canvas.paste(image, (left, top))
        top += image.height + 4
    return canvas


def tile_image_row(images: Tensor, cell_size: int = 128) -> Image.Image:
    """Tiles [N, C, H, W] images in one row, each enlarged to about `cell_size` pixels."""
    return draw.sheet(images, len(images), cell_size)


def create_plot(panel_count: int = 1) -> tuple["Plot", Any]:
    """Returns a Matplotlib figure and its axes."""
    from matplotlib.figure import Figure as Plot

    plot = Plot(figsize=(4.2 * panel_count + 3, 3.8), dpi=110, layout="constrained")
    return plot, plot.subplots(1, panel_count)


def add_legend(parent: Any, axes: Any, **options: Any) -> None:
    """Adds a legend of the lines of `axes` to `parent`, which is a figure or an axes.

    Labels are literal. By default Matplotlib hides one that starts with _, and parses $...$.
    """
    if lines := axes.get_lines():
        legend = parent.legend(lines, ["label"] * len(lines), **options)
        for text, line in zip(legend.get_texts(), lines, strict=True):
            text.set(text=line.get_label(), parse_math=False)
