"""Simulates a camera's defects and post-processing, which also conceal a collage's blending seams."""

import io

import numpy as np
from PIL import Image, ImageFilter

from tools.detector.canvas import SCENE_SIZE, Canvas

_NOISE = np.random.default_rng(0).standard_normal((2 * SCENE_SIZE, SCENE_SIZE, 3), np.float32)


def apply_camera_effects(canvas: Canvas) -> np.ndarray:
    """Returns the canvas as uint8, with random exposure, noise, tone curve, blur and compression."""
    scene, rng, sample_bernoulli = canvas.pixels, canvas.random, canvas.sample_bernoulli
    has_tone_curve = sample_bernoulli(0.45)
    if sample_bernoulli(0.12):
        scene = scene * rng.uniform(0.25, 0.7)
    elif not has_tone_curve and sample_bernoulli(0.25):
        scene = scene * rng.uniform(1, 1.4) + rng.uniform(0, 35)
    if sample_bernoulli(0.4):
        start = rng.randrange(SCENE_SIZE)
        scene = scene + canvas.sample_log_uniform(1, 7) * _NOISE[start : start + SCENE_SIZE]
    image = Image.fromarray(scene.clip(0, 255).astype(np.uint8))
    if has_tone_curve:
        image = image.point(3 * _build_tone_curve(rng.uniform(0.45, 1), rng.random()))
    if sample_bernoulli(0.25):
        image = image.filter(ImageFilter.BoxBlur(rng.uniform(0.2, 0.9)))
    elif sample_bernoulli(0.3):
        image = image.filter(ImageFilter.UnsharpMask(1, rng.randrange(40, 150), 0))
    if sample_bernoulli(0.12):
        image = image.convert("L").convert("RGB")
    if sample_bernoulli(0.3):
        image.save(stream := io.BytesIO(), "JPEG", quality=rng.randrange(35, 95))
        image = Image.open(stream)
    return np.asarray(image)


def _build_tone_curve(gamma: float, contrast: float) -> list[int]:
    """Returns a table of 256 levels: a power law, mixed with its S-curve by `contrast` from 0 to 1."""
    levels = np.linspace(0, 1, 256) ** gamma
    levels += contrast * (levels**2 * (3 - 2 * levels) - levels)
    return [round(255 * level) for level in levels.tolist()]
