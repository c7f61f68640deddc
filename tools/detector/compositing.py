"""Composites one layer of a collage, through a random colour transform."""

import math
from typing import NamedTuple

import numba
import numpy as np

_TO_GREY = np.tile([0.3, 0.59, 0.11], (3, 1))


class Shape(NamedTuple):
    """A layer's region: an ellipse or a rectangle, feathered over a fraction of its radius."""

    x: float
    y: float
    half_width: float
    half_height: float
    rotation: float = 0.0
    is_ellipse: bool = False
    feather: float = 0.01


@numba.njit(fastmath=True)
def composite_layer(
    scene: np.ndarray,
    source: np.ndarray,
    shape: Shape,
    mapping: tuple[float, float, float, float],
    colour: np.ndarray,
    repeat_edge: bool,
) -> None:
    """Composites `source` into the region `shape` of the square `scene`, in place.

    `mapping` is the source's x and y at the shape's centre, then the source pixels per scene pixel
    along each axis. `colour` is a [3, 4] affine colour transform.
    """
    cos, sin = math.cos(shape.rotation), math.sin(shape.rotation)
    radius_x = abs(cos) * shape.half_width + abs(sin) * shape.half_height
    radius_y = abs(sin) * shape.half_width + abs(cos) * shape.half_height
    height, width, channels = source.shape
    pixel = np.full(4, 255.0)
    for row in range(max(int(shape.y - radius_y), 0), min(int(shape.y + radius_y) + 1, len(scene))):
        for column in range(
            max(int(shape.x - radius_x), 0), min(int(shape.x + radius_x) + 1, len(scene))
        ):
            right, down = column + 0.5 - shape.x, row + 0.5 - shape.y
            u, v = cos * right + sin * down, cos * down - sin * right
            a, b = abs(u) / shape.half_width, abs(v) / shape.half_height
            distance = math.sqrt(a * a + b * b) if shape.is_ellipse else max(a, b)
            alpha = min((1 - distance) / shape.feather, 1)
            x, y = mapping[0] + u * mapping[2] - 0.5, mapping[1] + v * mapping[3] - 0.5
            if alpha <= 0 or not (repeat_edge or (-1 < x < width and -1 < y < height)):
                continue
            x, y = min(max(x, 0), width - 1.001), min(max(y, 0), height - 1.001)
            i, j = int(y), int(x)
            x, y = x - j, y - i
            for c in range(channels):
                upper = (1 - x) * source[i, j, c] + x * source[i, j + 1, c]
                lower = (1 - x) * source[i + 1, j, c] + x * source[i + 1, j + 1, c]
                pixel[c] = upper + y * (lower - upper)
            alpha *= pixel[3] / 255
            for c in range(3):
                value = colour[c, 3]
                for k in range(3):
                    value += colour[c, k] * pixel[k]
                scene[row, column, c] += alpha * (min(max(value, 0), 255) - scene[row, column, c])


def sample_natural_transform(rng: np.random.Generator) -> np.ndarray:
    """Returns a [3, 4] transform of exposure, white balance, saturation and contrast."""
    strength, saturation = rng.choice([1, 1, 2]), rng.uniform(0.4, 1.4)
    gain = np.exp(rng.normal(0, 0.22) + rng.normal(0, 0.06 * strength, 3))
    contrast = np.exp(rng.normal(0.05, 0.18 * strength))
    matrix = contrast * gain[:, None] * (saturation * np.eye(3) + (1 - saturation) * _TO_GREY)
    return np.column_stack([matrix, np.full(3, 50 * (1 - contrast) + rng.normal(0, 8))])


def sample_pale_transform(rng: np.random.Generator) -> np.ndarray:
    """Returns a [3, 4] transform that overexposes and desaturates, as flash and retouching do."""
    gain, saturation = rng.uniform(1.1, 1.9) * np.exp(rng.normal(0, 0.03, 3)), rng.uniform(0.3, 1)
    matrix = gain[:, None] * (saturation * np.eye(3) + (1 - saturation) * _TO_GREY)
    return np.column_stack([matrix, np.full(3, rng.uniform(-30, 20))])


def sample_strong_transform(rng: np.random.Generator) -> np.ndarray:
    """Returns an arbitrary [3, 4] transform, often to skin tones, which few of the photos contain."""
    if rng.random() < 0.4:
        tint = np.array([1, rng.uniform(0.65, 0.85), rng.uniform(0.45, 0.75)])[:, None]
        return np.column_stack([rng.uniform(0.3, 1.3) * tint * _TO_GREY, rng.uniform(0, 50) * tint])
    matrix = np.eye(3)[rng.permutation(3)] * np.exp(
        rng.normal(-0.2, 0.4) + rng.normal(0, 0.2, (3, 1))
    )
    return np.column_stack(
        [-matrix, np.full(3, 230)] if rng.random() < 0.2 else [matrix, np.zeros(3)]
    )
