"""Samples head shapes and expressions."""

from fnmatch import fnmatch
from functools import cache
from itertools import product

import numpy as np

from faceparts.data.rendered import assets
from faceparts.data.rendered.assets import Material

_ANCESTRIES = ("african", "asian", "caucasian")
_HEAD_SHAPES = "oval round square rectangular diamond triangular invertedtriangular".split()

# The first pattern that matches a control gives its standard deviation. Much larger values
# produce caricatures.
_STD_BY_PATTERN = (
    (0.0, "head-trans* head-angle* neck-trans* neck-scale-vert* measure-* nose-trans-in-out"),
    (0.0, "mouth-trans-in-out"),
    (0.18, "eyebrows-trans-down-up"),
    (0.12, "head-scale* forehead* neck* chin-jaw* chin-prog* *-trans-*"),
    (0.22, "nose*"),
    (0.18, "*"),
)
_CONTROL_MEANS = {
    "eye-height2-decr-incr": 0.15,
    "eye-scale-decr-incr": 0.15,
    "mouth-angles-down-up": 0.15,
    "mouth-scale-horiz-decr-incr": 0.2,
}
_EXPRESSIONS: tuple[dict[str, float], ...] = (
    {},
    {"mouthSmile": 0.7, "cheekSquint": 0.4, "eyeSquint": 0.2},
    {"mouthSmile": 0.9, "cheekSquint": 0.5, "jawOpen": 0.15, "mouthUpperUp": 0.4},
    {"browInnerUp": 0.9, "browOuterUp": 0.9, "eyeWide": 0.7, "jawOpen": 0.45},
    {"browInnerUp": 0.9, "browDown": 0.4, "mouthFrown": 0.9},
    {"browDown": 1.0, "eyeSquint": 0.5, "mouthPress": 0.7, "noseSneer": 0.3},
    {"noseSneer": 0.8, "mouthUpperUp": 0.6, "browDown": 0.6},
    {"eyeBlink": 0.7, "mouthPucker": 0.3},  # the eyelids intersect above 0.72
)


def _blend_phenotype(
    male: float, age: float, muscle: float, weight: float, ancestry: np.ndarray
) -> np.ndarray:
    def compute_level_weights(value: float) -> list[tuple[str, float]]:
        low, high = max(1 - 2 * value, 0), max(2 * value - 1, 0)
        return [("min", low), ("average", 1 - low - high), ("max", high)]

    shape = assets.load_mesh().vertices.copy()
    sexes, ages = [("female", 1 - male), ("male", male)], [("young", 1 - age), ("old", age)]
    for (sex, sex_weight), (age_name, age_weight) in product(sexes, ages):
        target_weights = {
            f"{name}-{sex}-{age_name}": fraction
            for name, fraction in zip(_ANCESTRIES, ancestry, strict=True)
        }
        for (tone, tone_weight), (build, build_weight) in product(
            compute_level_weights(muscle), compute_level_weights(weight)
        ):
            target_weights[f"universal-{sex}-{age_name}-{tone}muscle-{build}weight"] = (
                tone_weight * build_weight
            )
        for name, target_weight in target_weights.items():
            if target_weight:
                shape += float(target_weight * sex_weight * age_weight) * assets.load_shape_target(
                    f"macrodetails/{name}"
                )
    return shape


def _normalize_shape(shape: np.ndarray) -> np.ndarray:
    """Moves the origin between the eyeballs, and narrows the teeth, which can intersect the lips."""
    material = assets.load_mesh().material
    shape = shape - shape[material == Material.EYE].mean(0)
    teeth = material == Material.TEETH
    shape[teeth] = shape[teeth] * (0.8, 1, 1) - (0, 0, 0.15)
    return shape


@cache
def compute_reference_shape() -> np.ndarray:
    """Returns the [V, 3] average head. Textures use its coordinates, so they deform with any head."""
    return _normalize_shape(_blend_phenotype(0.5, 0.2, 0.5, 0.5, np.full(3, 1 / 3)))


@cache
def _get_control_std(control: str) -> float:
    return next(
        std
        for std, patterns in _STD_BY_PATTERN
        if any(fnmatch(control, pattern) for pattern in patterns.split())
    )


def sample_shape(
    rng: np.random.Generator, male: bool, age: float, ancestry: np.ndarray
) -> np.ndarray:
    """Returns the [V, 3] vertices of a random head. `paint.sample_appearance` has the arguments."""
    sex = rng.uniform(0, 0.2) + 0.8 * male
    shape = _blend_phenotype(sex, age, rng.uniform(0.25, 0.75), rng.uniform(0.25, 0.85), ancestry)
    shape += rng.uniform(0, 0.3) * assets.load_shape_target(f"head/head-{rng.choice(_HEAD_SHAPES)}")
    means = _CONTROL_MEANS | {"head-age-decr-incr": 0.7 * age - 0.2}
    for name, (negative_offsets, positive_offsets) in assets.load_local_controls().items():
        value = rng.normal(means.get(name, 0), _get_control_std(name))
        shape += abs(value) * (positive_offsets if value > 0 else negative_offsets)
    return _normalize_shape(shape)


def sample_expression(rng: np.random.Generator) -> np.ndarray:
    """Returns the [V, 3] vertex offsets of a random expression and gaze."""
    strength = rng.uniform(0.3, 1)
    actions = {
        name: strength * fraction for name, fraction in _EXPRESSIONS[rng.integers(8)].items()
    }
    gaze_actions = ("eyeLookInLeft", "eyeLookOutRight"), ("eyeLookOutLeft", "eyeLookInRight")
    actions |= dict.fromkeys(gaze_actions[rng.integers(2)], rng.uniform(0, 0.5))
    return np.sum(
        [fraction * assets.load_action(name) for name, fraction in actions.items()], axis=0
    )
