"""Procedural RGBA cut-outs to draw on faces: medical masks, hats, hoods and hair.

Each is rendered for a head that is turned to the right. `nose_position` is the x of the nose, from
0 at the face's centre to 1 at its right edge.
"""

import numpy as np
from PIL import Image
from scipy import ndimage

from tools.detector.drawings import CUTOUT_SIZE, draw_motifs, sample_colour, sample_smooth_noise
from tools.detector.sources import Levels, build_pyramid

MASK_CANVAS_WIDTH, HEADWEAR_CANVAS_WIDTH = 1.25, 2.3  # in widths of the face
HEADWEAR_CANVAS_HEIGHT = 0.85  # in heights of the face, above and also below the eyes

Palette = list[tuple[int, int, int]]

_Y, _X = 2 * (np.mgrid[:CUTOUT_SIZE, :CUTOUT_SIZE] + 0.5) / CUTOUT_SIZE - 1
_MASK_COLOURS: Palette = [
    *3 * [(150, 195, 225)],
    (95, 160, 215),
    (150, 205, 195),
    *3 * [(228, 230, 234)],
    *3 * [(14, 14, 17), (40, 40, 47)],
    (225, 185, 195),
]
_HAT_COLOURS: Palette = [
    *2 * [(20, 20, 24), (45, 45, 55)],
    (225, 225, 225),
    (190, 175, 150),
    (30, 40, 75),
]
_HAIR_COLOURS: Palette = [*2 * [(20, 18, 20), (45, 35, 32)], (90, 60, 45), (175, 140, 100)]


def _render_fabric(palette: Palette, rng: np.random.Generator) -> np.ndarray:
    """Returns the [S, S, 3] colours of a fabric: plain, printed, or with a logo or a valve."""
    colour = palette[rng.integers(len(palette))] if rng.random() < 0.85 else sample_colour(rng)
    fabric = Image.new("RGB", (CUTOUT_SIZE, CUTOUT_SIZE), colour)
    if rng.random() < 0.15:
        draw_motifs(fabric, int(rng.integers(10, 90)), rng.uniform(4, 12), rng)
    elif rng.random() < 0.35:
        draw_motifs(fabric, int(rng.integers(1, 4)), 14, rng)
    return np.asarray(fabric) + rng.normal(0, 5, 3) + _sample_sheen(6, 8, rng)


def _sample_sheen(columns: int, rows: int, rng: np.random.Generator) -> np.ndarray:
    """Returns [S, S, 1] additive highlights, since shading alone leaves a black surface flat."""
    return rng.uniform(0, 14) * sample_smooth_noise(rng, columns, rows)[..., None]


def _build_cutout(colours: np.ndarray, alpha: np.ndarray, rng: np.random.Generator) -> Levels:
    """Warps a drawing and softens its outline, since real ones are neither smooth curves nor sharp."""
    offsets = rng.uniform(0, 2.5) * np.stack([sample_smooth_noise(rng, 6, 6) for _ in "yx"])
    coordinates = np.indices(alpha.shape) + offsets
    *channels, opacity = (
        ndimage.map_coordinates(plane, coordinates, order=1, mode="nearest")
        for plane in (*colours.transpose(2, 0, 1), 255.0 * alpha)
    )
    pixels = np.dstack([*channels, ndimage.gaussian_filter(opacity, rng.uniform(0.5, 2))])
    return build_pyramid(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)))


def render_medical_mask(nose_position: float, rng: np.random.Generator) -> Levels:
    """Renders a surgical mask, a cloth mask or a respirator, from the nose's bridge to the chin."""
    x, y = MASK_CANVAS_WIDTH * _X, (_Y + 1) / 2
    # From -1 to 1 between the mask's edges, with 0 at the nose.
    u = (x - nose_position) / np.where(x < nose_position, 1 + nose_position, 1 - nose_position)
    top_drop, bottom_rise = rng.uniform(-0.1, 0.4), rng.uniform(0.2, 0.65)
    top = top_drop * np.abs(u) ** rng.uniform(0.7, 2) - min(top_drop, 0)
    bottom = 1 - bottom_rise * np.abs(u) ** rng.uniform(1.7, 4)
    is_fabric = (y > top) & (y < bottom) & (np.abs(u) < 1 - rng.uniform(0, 0.2) * y)

    v = (y - top) / np.maximum(bottom - top, 0.1)
    pleats = (v * rng.uniform(2.5, 6) + 0.08 * sample_smooth_noise(rng, 4, 4)) % 1 - 0.5
    shading = (
        rng.uniform(0.75, 1.15)
        - rng.uniform(0, 0.35) * u**2
        - rng.uniform(-0.05, 0.45) * v**2
        + rng.normal(0, 0.1) * np.tanh(u * rng.uniform(1, 8))
        + rng.choice([0, 0.08, 0.15, 0.25]) * pleats
        + rng.uniform(0, 0.06) * sample_smooth_noise(rng, 5, 9)
    )
    colours = _render_fabric(_MASK_COLOURS, rng) * shading[..., None]
    edge_distance = np.minimum(np.minimum(v, 1 - v), (1 - np.abs(u)) / 2)
    loop_slope = rng.uniform(0, 0.9) * (np.abs(x) - 1)
    is_loop = (np.abs(x) > 0.9) & (np.abs(y - max(top_drop, 0) - 0.03 + loop_slope) < 0.015)
    is_loop &= (x < 0) | (nose_position < 0.3)  # the far ear of a turned head is hidden
    if rng.random() < 0.25:  # a white hem
        colours[edge_distance < 0.05] = rng.uniform(170, 245)
    colours[is_loop] = rng.choice([40, 220, 220])
    return _build_cutout(colours, is_fabric | is_loop, rng)


def render_headwear(nose_position: float, rng: np.random.Generator) -> Levels:
    """Renders hair with a fringe or a hood, a hat, or a hat over hair, and their shadow."""
    x, y = HEADWEAR_CANVAS_WIDTH * _X, HEADWEAR_CANVAS_HEIGHT * _Y  # y is 0 at the eyes
    # From -1 to 1 across the skull, which extends behind a turned face.
    skull_x = (x + 0.45 * nose_position) / (1.12 + 0.35 * nose_position)
    edge_y = rng.uniform(-0.27, -0.08) + rng.uniform(-0.06, 0.12) * (x - nose_position) ** 2
    colours = np.zeros((CUTOUT_SIZE, CUTOUT_SIZE, 3))
    shadow = rng.uniform(0, 0.7) * np.exp((edge_y - y) / rng.uniform(0.04, 0.2))
    alpha = shadow * (y > edge_y) * (1.1 - np.abs(x)).clip(0, 0.2) * 5
    has_hat = rng.random() < 0.55
    if not has_hat or rng.random() < 0.35:
        strands = sample_smooth_noise(rng, 40, 3)
        length, half_width = rng.choice([0.12, 0.25, 0.55, 0.85]), rng.uniform(1, 1.25)
        is_inside = np.hypot(skull_x / half_width, y.clip(max=0) / rng.uniform(0.52, 0.7)) < 1
        is_beside = (x < -rng.uniform(0.7, 1) + 0.5 * nose_position) | (
            x > rng.uniform(0.75, 1) + nose_position
        )
        is_hair = is_inside & (
            y + rng.uniform(0, 0.035) * strands < np.where(is_beside, length, edge_y)
        )
        hair_colour = _HAIR_COLOURS[rng.integers(len(_HAIR_COLOURS))]
        hair = _render_fabric(_HAT_COLOURS, rng) if rng.random() < 0.15 else hair_colour
        shading = 1 + 0.1 * strands + 0.2 * sample_smooth_noise(rng, 4, 4)
        shaded_hair = hair * shading[..., None] + _sample_sheen(14, 5, rng)
        colours[is_hair], alpha[is_hair] = shaded_hair[is_hair], 1
    if has_hat:
        is_crown = (np.hypot(skull_x, (y + 0.12) / rng.uniform(0.45, 0.7)) < 1.05) & (y < edge_y)
        brim_width, brim_height = rng.uniform(0.9, 1.5), rng.uniform(0.03, 0.09)
        brim_x = (x - 0.9 * nose_position) / brim_width
        is_brim = (np.hypot(brim_x, (y - edge_y + 0.03) / brim_height) < 1) & (rng.random() < 0.75)
        shading = (
            1
            - 0.3 * skull_x**2
            + 0.1 * sample_smooth_noise(rng, 4, 4)
            + rng.normal(0, 0.2) * is_brim
        )
        is_hat = is_crown | is_brim
        colours[is_hat] = (_render_fabric(_HAT_COLOURS, rng) * shading[..., None])[is_hat]
        alpha[is_hat] = 1
    return _build_cutout(colours, alpha, rng)
