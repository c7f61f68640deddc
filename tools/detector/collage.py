"""Synthesizes training scenes: faces composited over clutter, among identically blended decoys."""

import math

import numpy as np
from PIL import Image

from tools.detector.camera import apply_camera_effects
from tools.detector.canvas import SCENE_SIZE, Canvas, Placement
from tools.detector.compositing import Shape
from tools.detector.occlusion import FaceGeometry, OcclusionPainter
from tools.detector.sources import Levels, Portrait, SourceImages, build_pyramid

_PLACEMENT_ATTEMPTS = 60  # per scene, for faces and decoys together
_MIN_LARGE_HEIGHT = 64  # pixels
_FACE_PROBABILITY, _PADDED_FACE_PROBABILITY = 0.62, 0.5
_MASK_PROBABILITY, _DECOY_MASK_PROBABILITY = 0.56, 0.09
_BLANK_DECOY_PROBABILITY = 0.2  # of a decoy that is a head with its face painted over


class CollageGenerator:
    """Each call returns a [256, 256, 3] uint8 scene and the [N, 5] boxes of its faces.

    Args:
        sources: The images to composite.
        seed: Seeds every random choice.
        drawing_count: The number of procedural cut-outs of each kind.
    """

    def __init__(self, sources: SourceImages, seed: int, drawing_count: int = 3000) -> None:
        self._canvas = Canvas(sources, seed, drawing_count)
        self._occluders = OcclusionPainter(self._canvas, seed + 1, drawing_count)
        self.sources, self.random = sources, self._canvas.random
        self._profiles = [
            [p for p in source if p.is_profile] or source for source in sources.portraits
        ]
        self._miniature: Levels | None = None  # a recent scene without a large face

    def __call__(self) -> tuple[np.ndarray, np.ndarray]:
        self._draw_background()
        heads = self._sample_placements() if self._canvas.sample_bernoulli(0.85) else []
        # All contexts are drawn first, so that none occludes an adjacent face.
        padding_flags = [self._draw_context(head) for head in heads]
        boxes: list[list[float]] = []
        for head, is_padded in zip(heads, padding_flags, strict=True):
            boxes += self._draw_head(head, is_padded, heads)
        pixels = apply_camera_effects(self._canvas)
        if all(head.height < _MIN_LARGE_HEIGHT for head in heads):
            self._miniature = build_pyramid(Image.fromarray(pixels))
        return pixels, np.array(boxes, np.float32).reshape(-1, 5)

    def _draw_background(self) -> None:
        canvas, rng = self._canvas, self.random
        canvas.pixels.fill(0)
        rotation = rng.randrange(4) * math.pi / 2 if canvas.sample_bernoulli(0.5) else 0.0
        canvas.draw_texture(Shape(SCENE_SIZE / 2, SCENE_SIZE / 2, SCENE_SIZE, SCENE_SIZE, rotation))
        for _ in range(rng.choice([0, 6, 15, 40])):
            x, y = rng.uniform(0, SCENE_SIZE), rng.uniform(0, SCENE_SIZE)
            canvas.draw_clutter(x, y, canvas.sample_log_uniform(5, 70))

    def _sample_placements(self) -> list[Placement]:
        canvas, uniform = self._canvas, self.random.uniform
        placements: list[Placement] = []
        for attempt in range(_PLACEMENT_ATTEMPTS):
            # The ears and eyes of a large face are hard negatives.
            is_large = attempt == 0 and canvas.sample_bernoulli(0.4)
            x, y = uniform(4, SCENE_SIZE - 4), uniform(4, SCENE_SIZE - 4)
            limits = (_MIN_LARGE_HEIGHT, 150) if is_large else (19, 62)
            height = canvas.sample_log_uniform(*limits)
            if all(math.hypot(x - a, y - b) > 0.5 * h + 0.75 * height for a, b, h, _ in placements):
                placements.append(Placement(x, y, height, self._sample_roll()))
        return placements

    def _sample_roll(self) -> float:
        if self._canvas.sample_bernoulli(0.5):
            return self.random.gauss(0, 0.14)
        return self.random.uniform(-1, 1) * (0.9 if self._canvas.sample_bernoulli(0.3) else math.pi)

    def _sample_portrait(self) -> Portrait:
        groups = self._profiles if self._canvas.sample_bernoulli(0.27) else self.sources.portraits
        return self.random.choice(self.random.choices(groups, self.sources.source_weights)[0])

    def _draw_context(self, head: Placement) -> bool:
        """Draws shoulders and hair, or the black padding of a tight crop. Returns True for padding."""
        canvas = self._canvas
        if canvas.sample_bernoulli(0.15):
            canvas.draw_solid(head.create_shape(0, 0, 0.9, 0.9), 0)
            return True
        if canvas.sample_bernoulli(0.5):
            body = head._replace(roll=head.roll + self.random.gauss(0, 0.3))
            canvas.draw_texture(body.create_shape(0, 1.1, 1, 0.7, 0.05))
        if canvas.sample_bernoulli(0.5):
            radius = self.random.uniform(0.5, 0.75)
            canvas.draw_texture(head.create_shape(0, -0.1, 0.85 * radius, radius, 0.1))
        return False

    def _draw_head(
        self, head: Placement, is_padded: bool, heads: list[Placement]
    ) -> list[list[float]]:
        """Draws a face and returns a list of its box, or draws a decoy and returns an empty list."""
        canvas, uniform, portrait = self._canvas, self.random.uniform, self._sample_portrait()
        feather = uniform(0.05, 0.35) if not is_padded and canvas.sample_bernoulli(0.8) else None
        shape = head.create_shape(0, 0, uniform(0.42, 0.95), uniform(0.5, 0.95), feather)
        max_stretch = 1.65 if canvas.sample_bernoulli(0.25) else 1.15
        stretch = canvas.sample_log_uniform(1 / max_stretch, max_stretch)
        x_scale = stretch * self.random.choice([-1, 1])
        is_face = canvas.sample_bernoulli(
            _PADDED_FACE_PROBABILITY if is_padded else _FACE_PROBABILITY
        )
        is_blank = not is_face and canvas.sample_bernoulli(_BLANK_DECOY_PROBABILITY)
        if is_padded and not is_face and canvas.sample_bernoulli(0.8):
            self._draw_whole_photo(head)
            return []
        if is_face or is_blank:
            self._draw_portrait(head, shape, portrait, x_scale, is_padded)
        else:
            self._draw_decoy(head, shape)
        if is_blank:
            canvas.draw_texture(head.create_shape(0, 0, 0.5, 0.55, 0.2))
        # Decoys wear masks too, so that a mask alone is no evidence of a face.
        mask_probability = _MASK_PROBABILITY if is_face else _DECOY_MASK_PROBABILITY
        is_masked = not is_blank and canvas.sample_bernoulli(mask_probability)
        face = FaceGeometry.from_portrait(portrait, x_scale)
        if canvas.sample_bernoulli(0.8 if is_masked else 0.15):
            self._occluders.draw_clothes(head, face, heads)
        self._occluders.draw_accessories(head, face, is_masked)
        if not is_masked and canvas.sample_bernoulli(0.25):  # such as a hand or a microphone
            self._draw_clutter_near(head, 0.4, uniform(0.08, 0.22))
        width = head.height * min(2 * face.half_width, 1)
        return [[head.x, head.y, width, head.height, head.roll]] if is_face else []

    def _draw_portrait(
        self, head: Placement, shape: Shape, portrait: Portrait, x_scale: float, is_padded: bool
    ) -> None:
        canvas, step = self._canvas, portrait.box[3] / head.height
        is_pale, is_blurred = canvas.sample_bernoulli(0.3), canvas.sample_bernoulli(0.12)
        canvas.draw_layer(
            portrait.levels,
            shape._replace(rotation=head.roll - math.copysign(1, x_scale) * portrait.roll),
            tuple(portrait.box[:2]),
            (step / x_scale, step),
            self.random.choice(canvas.pale_transforms if is_pale else canvas.natural_transforms),
            repeat_edge=not is_padded and canvas.sample_bernoulli(0.7),
            blur=canvas.sample_log_uniform(1, max(head.height / 18, 1)) if is_blurred else 1.0,
        )

    def _draw_whole_photo(self, head: Placement) -> None:
        """Draws a decoy shaped like a tight crop, so that a rectangle on black is not itself a face."""
        canvas, uniform = self._canvas, self.random.uniform
        right, down = uniform(-0.1, 0.1), uniform(-0.05, 0.12)
        shape = head.create_shape(right, down, uniform(0.3, 0.58), uniform(0.35, 0.58))
        if self._miniature and canvas.sample_bernoulli(0.5):
            step = SCENE_SIZE / 2 / max(shape.half_width, shape.half_height)
            colour = self.random.choice(canvas.natural_transforms)
            canvas.draw_layer(
                self._miniature, shape, (SCENE_SIZE / 2, SCENE_SIZE / 2), (step, step), colour
            )
        else:
            canvas.draw_texture(shape)
        for _ in range(self.random.randrange(4)):
            self._draw_clutter_near(head, 0.15, uniform(0.08, 0.3))

    def _draw_decoy(self, head: Placement, shape: Shape) -> None:
        canvas, uniform = self._canvas, self.random.uniform
        canvas.draw_texture(shape)
        if canvas.sample_bernoulli(0.4):
            canvas.draw_cutout(head.x, head.y, head.height * uniform(0.35, 0.65), head.roll)
        for _ in range(self.random.randrange(3)):
            self._draw_clutter_near(head, 0.25, uniform(0.1, 0.6))

    def _draw_clutter_near(self, head: Placement, max_offset: float, radius: float) -> None:
        """Draws one object on `head`. `max_offset` and `radius` are in heights of the face."""
        x, y = (
            centre + head.height * self.random.uniform(-max_offset, max_offset)
            for centre in (head.x, head.y)
        )
        self._canvas.draw_clutter(x, y, head.height * radius)
