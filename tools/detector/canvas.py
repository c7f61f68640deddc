"""The image that a collage is drawn on, and the primitives that draw its layers."""

import math
import random
from typing import NamedTuple

import numpy as np

from tools.detector import compositing
from tools.detector.compositing import Shape
from tools.detector.drawings import render_clutter
from tools.detector.sources import Levels, SourceImages

SCENE_SIZE = 256
_TRANSFORM_COUNT = 4096
_SOLID_WHITE = [np.full((2, 2, 3), 255, np.uint8)]


class Placement(NamedTuple):
    """The centre, height and clockwise roll of a face or a decoy."""

    x: float
    y: float
    height: float
    roll: float

    def create_shape(
        self,
        right: float,
        down: float,
        half_width: float,
        half_height: float,
        feather: float | None = None,
    ) -> Shape:
        """Returns a region given in face heights on the upright face: an ellipse if feathered."""
        cos, sin = self.height * math.cos(self.roll), self.height * math.sin(self.roll)
        x, y = float(self.x + cos * right - sin * down), float(self.y + sin * right + cos * down)
        radii = float(self.height * half_width), float(self.height * half_height)
        return Shape(x, y, *radii, self.roll, feather is not None, feather or 0.01)


class Canvas:
    """Draws random layers on one reusable image.

    Args:
        sources: The images to composite.
        seed: Seeds every random choice.
        drawing_count: The number of procedural cut-outs to add to those of `sources`.

    Attributes:
        pixels: The [256, 256, 3] float32 image, from 0 to 255.
        natural_transforms: Colour transforms that keep skin plausible.
        pale_transforms: Colour transforms that make skin bright and desaturated.
    """

    def __init__(self, sources: SourceImages, seed: int, drawing_count: int) -> None:
        self.sources = sources
        self.random = random.Random(seed)  # much faster than NumPy for scalar draws
        self.pixels = np.zeros((SCENE_SIZE, SCENE_SIZE, 3), np.float32)
        rng = np.random.default_rng(seed)
        self.natural_transforms, self.pale_transforms, self._strong_transforms = (
            [sample_transform(rng) for _ in range(_TRANSFORM_COUNT)]
            for sample_transform in (
                compositing.sample_natural_transform,
                compositing.sample_pale_transform,
                compositing.sample_strong_transform,
            )
        )
        self._cutouts = sources.cutouts + render_clutter(drawing_count, rng)

    def sample_bernoulli(self, probability: float) -> bool:
        return self.random.random() < probability

    def sample_log_uniform(self, low: float, high: float) -> float:
        return low * (high / low) ** self.random.random()

    def _sample_colour_transform(self) -> np.ndarray:
        is_natural = self.sample_bernoulli(0.5)
        return self.random.choice(
            self.natural_transforms if is_natural else self._strong_transforms
        )

    def draw_layer(
        self,
        levels: Levels,
        shape: Shape,
        centre: tuple[float, float],
        steps: tuple[float, float],
        colour: np.ndarray,
        repeat_edge: bool = True,
        blur: float = 1.0,
    ) -> None:
        """Draws an image into `shape`.

        Args:
            levels: The image's pyramid.
            shape: The region of the canvas.
            centre: The image's pixel that is drawn at the shape's centre.
            steps: Image pixels per canvas pixel along x and y. A negative value mirrors the image.
            colour: A [3, 4] affine colour transform.
            repeat_edge: Whether the image's edge pixels fill the rest of the shape.
            blur: Selects a level that is this many times coarser than necessary.
        """
        level = min(max(int(math.log2(abs(steps[1]) * blur) + 0.3), 0), len(levels) - 1)
        x, y, step_x, step_y = (float(value) / 2**level for value in (*centre, *steps))
        compositing.composite_layer(
            self.pixels, levels[level], shape, (x, y, step_x, step_y), colour, repeat_edge
        )

    def draw_solid(self, shape: Shape, brightness: float) -> None:
        """Fills `shape` with a grey level from 0 to 255."""
        colour = np.column_stack([np.zeros((3, 3)), np.full(3, brightness)])
        self.draw_layer(_SOLID_WHITE, shape, (1, 1), (1, 1), colour)

    def draw_texture(self, shape: Shape) -> None:
        """Fills the shape with a region of a photo, with skin or hair, or with a solid colour."""
        texture_choice = self.random.random()
        radius = min(max(shape.half_width, shape.half_height), SCENE_SIZE / 2)
        colour = self._sample_colour_transform()
        if texture_choice < 0.1:
            levels, span, colour = _SOLID_WHITE, 1.0, self.random.choice(self._strong_transforms)
            x, y = 1.0, 1.0
        elif texture_choice < 0.5 and radius < 45:
            levels, x, y, span = self._sample_head_region()
        else:
            levels = self.random.choice(self.sources.photos)
            height, width = levels[0].shape[:2]
            max_span = min(height, width) / 2
            span = self.sample_log_uniform(min(0.8 * radius, max_span), max_span)
            x, y = (self.random.uniform(span, extent - span) for extent in (width, height))
        step = span / radius
        step_x = step * self.random.choice([-1, 1]) * self.sample_log_uniform(0.7, 1.4)
        self.draw_layer(levels, shape, (x, y), (step_x, step), colour)

    def _sample_head_region(self) -> tuple[Levels, float, float, float]:
        """Returns a portrait's pyramid, and the x, y and radius of a region such as an eye or an ear.

        The maximum radius grows with the distance from the face's centre.
        """
        # The two photographed sources are equally likely, since FairFace's crops exclude the ears.
        portrait = self.random.choice(self.random.choice(self.sources.portraits[:2]))
        x, y = (self.random.uniform(0.1, 0.9) * n for n in portrait.levels[0].shape[1::-1])
        relative_distance = math.dist((x, y), portrait.box[:2]) / portrait.box[3]
        span = portrait.box[3] * self.sample_log_uniform(0.1, max(0.2, 0.55 * relative_distance))
        return portrait.levels, x, y, span

    def draw_cutout(self, x: float, y: float, radius: float, rotation: float) -> None:
        levels = self.random.choice(self._cutouts)
        height, width = levels[0].shape[:2]
        step = max(height, width) / (2 * radius)
        shape = Shape(x, y, width / step / 2, height / step / 2, rotation)
        colour = self._sample_colour_transform()
        self.draw_layer(levels, shape, (width / 2, height / 2), (step, step), colour)

    def draw_clutter(self, x: float, y: float, radius: float) -> None:
        rotation = self.random.uniform(-math.pi, math.pi) if self.sample_bernoulli(0.6) else 0.0
        if self.sample_bernoulli(0.35):
            self.draw_cutout(x, y, radius, rotation)
        else:
            half_width = radius * self.sample_log_uniform(0.2, 1)
            feather = self.sample_log_uniform(0.03, 0.6)
            self.draw_texture(
                Shape(x, y, half_width, radius, rotation, self.sample_bernoulli(0.6), feather)
            )
