"""Procedural RGBA cut-outs of text and signs, and the primitives that `accessories` shares."""

import string
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from tools.detector.sources import Levels, build_pyramid

CUTOUT_SIZE = 96  # side of every cut-out, in pixels
_LETTERS = list(string.ascii_letters + 2 * string.digits + "   ")


def sample_colour(rng: np.random.Generator) -> tuple[int, ...]:
    return tuple(rng.integers(256, size=3).tolist())


def sample_smooth_noise(rng: np.random.Generator, columns: int, rows: int) -> np.ndarray:
    """Returns [S, S] Gaussian noise, interpolated from a coarse grid."""
    grid = Image.fromarray(rng.standard_normal((rows, columns), np.float32))
    return np.asarray(grid.resize((CUTOUT_SIZE, CUTOUT_SIZE), Image.Resampling.BICUBIC))


def draw_motifs(
    image: Image.Image, count: int, max_radius: float, rng: np.random.Generator
) -> None:
    """Draws dots, rings and bars in two colours."""
    draw, colours = ImageDraw.Draw(image), (sample_colour(rng), sample_colour(rng))
    for _ in range(count):
        centre = rng.uniform(0.12, 0.88, 2) * CUTOUT_SIZE
        radii = rng.uniform(0.3, 1) * max_radius * rng.uniform(0.35, 1, 2)
        draw_shape = draw.ellipse if rng.random() < 0.7 else draw.rectangle
        style = "fill" if rng.random() < 0.75 else "outline"
        bounds = [*(centre - radii), *(centre + radii)]
        draw_shape(bounds, width=2, **{style: colours[rng.integers(2)]})


def render_clutter(count: int, rng: np.random.Generator) -> list[Levels]:
    """Renders `count` cut-outs: a quarter are text, and the others signs."""
    fonts = sorted(Path(matplotlib.get_data_path(), "fonts", "ttf").glob("DejaVuS*-*.ttf"))
    pyramids = []
    for index in range(count):
        text = _render_text(fonts[rng.integers(len(fonts))], rng)
        pyramids.append(build_pyramid(_render_sign(text, rng) if index % 4 else text))
    return pyramids


def _render_text(font_path: Path, rng: np.random.Generator) -> Image.Image:
    colour = sample_colour(rng)
    canvas = Image.new("RGBA", (CUTOUT_SIZE, CUTOUT_SIZE), (*colour, 0))
    font = ImageFont.truetype(font_path, int(rng.integers(12, 56)))
    text = "\n".join("".join(rng.choice(_LETTERS, 12)) for _ in range(6))
    ImageDraw.Draw(canvas).text((0, 0), text, (*colour, 255), font)
    return canvas


def _render_sign(text: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Renders a sticker, a dial or a tile: a plate with motifs, often symmetric or blurred."""
    warm_colour = tuple(np.sort(rng.integers(60, 256, 3))[::-1].tolist())
    plate = Image.new("RGB", text.size, warm_colour if rng.random() < 0.5 else sample_colour(rng))
    if rng.random() < 0.4:
        plate.paste(text, mask=text)
    draw_motifs(plate, int(rng.integers(2, 14)), rng.uniform(8, 24), rng)
    pixels = np.asarray(plate.filter(ImageFilter.BoxBlur(rng.uniform(0, 3)))).astype(float)
    if rng.random() < 0.4:
        pixels[:, CUTOUT_SIZE // 2 :] = pixels[:, : CUTOUT_SIZE // 2][:, ::-1]
    pixels *= 1 + rng.uniform(0, 0.15) * sample_smooth_noise(rng, 3, 3)[..., None]
    sign, alpha = Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), Image.new("L", text.size)
    ImageDraw.Draw(alpha).rounded_rectangle(
        (0, 0, CUTOUT_SIZE, CUTOUT_SIZE), int(rng.choice([2, 12, 48])), 255
    )
    sign.putalpha(alpha)
    return sign
