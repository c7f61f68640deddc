"""Positions masks, sunglasses, headwear and clothes on a head, by its landmarks."""

import math
from typing import NamedTuple

import numpy as np

from tools.detector import accessories
from tools.detector.canvas import Canvas, Placement
from tools.detector.sources import Levels, Portrait

_NOSE_POSITIONS = (0.05, 0.28, 0.48, 0.68, 0.85)  # see `accessories`
# Without a mask, and with one. Real masked faces that are missed mostly have these too.
_HEADWEAR_PROBABILITIES, _SUNGLASSES_PROBABILITIES = (0.15, 0.65), (0.03, 0.15)


class FaceGeometry(NamedTuple):
    """The landmarks of a drawn face, rotated upright, in face heights from its centre."""

    eyes: np.ndarray  # [2, 2] x and y
    nose_x: float
    half_width: float

    @classmethod
    def from_portrait(cls, portrait: Portrait, x_scale: float) -> "FaceGeometry":
        """Measures `portrait` as drawn with its x multiplied by `x_scale`."""
        cos, sin = math.cos(portrait.roll), math.sin(portrait.roll)
        points = portrait.landmarks @ [[x_scale * cos, -sin], [x_scale * sin, cos]]
        return cls(points[:2], points[2, 0], abs(x_scale) * portrait.box[2] / portrait.box[3] / 2)

    @property
    def eye_y(self) -> float:
        return float(self.eyes[:, 1].mean())


class OcclusionPainter:
    """Draws occluders on the heads of a canvas.

    Args:
        canvas: Where to draw.
        seed: Seeds the cut-outs.
        drawing_count: The number of masks to render, and of headwear cut-outs.
    """

    def __init__(self, canvas: Canvas, seed: int, drawing_count: int) -> None:
        self._canvas, rng = canvas, np.random.default_rng(seed)
        count = math.ceil(drawing_count / len(_NOSE_POSITIONS))
        self._masks, self._headwear = (
            [[render(position, rng) for _ in range(count)] for position in _NOSE_POSITIONS]
            for render in (accessories.render_medical_mask, accessories.render_headwear)
        )

    def draw_clothes(self, head: Placement, face: FaceGeometry, heads: list[Placement]) -> None:
        """Draws shoulders of a nearly plain colour, unless they would hide one of `heads`."""
        canvas, uniform = self._canvas, self._canvas.random.uniform
        shape = head.create_shape(
            -0.3 * face.nose_x, uniform(0.9, 1.15), uniform(0.7, 1.1), 0.6, 0.05
        )
        if any(
            math.hypot(x - shape.x, y - shape.y) < shape.half_width + 0.1 * height
            for x, y, height, _ in set(heads) - {head}
        ):
            return
        tint = canvas.random.choice(
            [[18] * 3, [18] * 3, [200] * 3, [uniform(0, 220) for _ in "RGB"]]
        )
        colour = np.column_stack([np.tile([0.1, 0.1, 0.05], (3, 1)), np.array(tint)])
        levels = canvas.random.choice(canvas.sources.photos)
        height, width = levels[0].shape[:2]
        canvas.draw_layer(levels, shape, (width / 2, height / 2), (2, 2), colour)

    def draw_accessories(self, head: Placement, face: FaceGeometry, is_masked: bool) -> None:
        """Draws a mask if `is_masked`, and at random sunglasses and headwear."""
        canvas = self._canvas
        if is_masked:
            self._draw_mask(head, face)
        if canvas.sample_bernoulli(_SUNGLASSES_PROBABILITIES[is_masked]):
            self._draw_sunglasses(head, face)
        if canvas.sample_bernoulli(_HEADWEAR_PROBABILITIES[is_masked]):
            y = face.eye_y + is_masked * canvas.random.uniform(0, 0.09)  # down to the eyes
            width, extent = accessories.HEADWEAR_CANVAS_WIDTH, accessories.HEADWEAR_CANVAS_HEIGHT
            self._draw_cutout(self._headwear, head, face, width, y - extent, y + extent)
        elif canvas.sample_bernoulli(0.12):  # a patterned hat
            y = -canvas.random.uniform(0.45, 0.6)
            canvas.draw_texture(head.create_shape(0, y, 0.5, 0.27, 0.15))

    def _draw_mask(self, head: Placement, face: FaceGeometry) -> None:
        uniform = self._canvas.random.uniform
        if self._canvas.sample_bernoulli(0.3):  # a scarf or a collar beneath it
            half_width, half_height = face.half_width * uniform(0.8, 1.2), uniform(0.25, 0.35)
            self._canvas.draw_texture(head.create_shape(0, 0.38, half_width, half_height, 0.1))
        width = accessories.MASK_CANVAS_WIDTH * uniform(0.9, 1.15)
        top, bottom = face.eye_y + uniform(0, 0.16), uniform(0.4, 0.7)
        self._draw_cutout(self._masks, head, face, width, top, bottom)

    def _draw_sunglasses(self, head: Placement, face: FaceGeometry) -> None:
        uniform = self._canvas.random.uniform
        radii = face.half_width * uniform(0.36, 0.5), uniform(0.08, 0.13)
        brightness = uniform(5, 60)
        for x, y in face.eyes:
            self._canvas.draw_solid(head.create_shape(1.1 * x, y + 0.01, *radii, 0.15), brightness)

    def _draw_cutout(
        self,
        cutouts_by_view: list[list[Levels]],
        head: Placement,
        face: FaceGeometry,
        width: float,
        top: float,
        bottom: float,
    ) -> None:
        """Draws a cut-out for the face's yaw. `width` is in face widths, and the others in heights."""
        rng, view_count = self._canvas.random, len(cutouts_by_view)
        view_index = min(int(abs(face.nose_x) / face.half_width * view_count), view_count - 1)
        levels = rng.choice(cutouts_by_view[view_index])
        shape = head.create_shape(
            rng.uniform(0, 0.4) * face.nose_x + rng.uniform(-0.02, 0.02),
            (top + bottom) / 2,
            width * face.half_width * rng.uniform(0.92, 1.15),
            abs(bottom - top) / 2 + 0.01,
        )
        radius = len(levels[0]) / 2
        steps = math.copysign(radius / shape.half_width, face.nose_x), radius / shape.half_height
        colour = rng.choice(self._canvas.natural_transforms)
        self._canvas.draw_layer(levels, shape, (radius, radius), steps, colour)
