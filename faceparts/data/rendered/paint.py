"""Samples a person's appearance, and computes the albedo at each point of the head."""

from dataclasses import dataclass

import numpy as np

from faceparts.data.rendered.assets import Material

_HAIR_COLOURS = [(22, 18, 17), (45, 32, 25), (88, 58, 38), (140, 68, 36), (178, 142, 84)]
_IRIS_COLOURS = [(52, 32, 22), (88, 58, 34), (84, 104, 72), (84, 120, 150)]
_HAIRLINE_AZIMUTHS = np.radians([0, 30, 52, 64, 74, 86, 106, 118, 180])


@dataclass(frozen=True)
class Appearance:
    """A person's texture parameters. Colours are [3, 1] linear RGB, and lengths are centimetres."""

    skin: np.ndarray
    lips: np.ndarray
    hair: np.ndarray
    iris: np.ndarray
    shirt: np.ndarray
    hairline: float
    hair_thickness: float
    bald: bool
    brow_width: float
    lash_width: float
    beard: float  # opacity
    beard_width: float
    glasses: float  # the rim's half-width; 0 for none
    waves: np.ndarray  # [6, 4] frequencies and phases of the skin's blotches
    blotchiness: float = 0.025  # each wave's amplitude, as a fraction of the skin colour


def srgb_to_linear(srgb: object) -> np.ndarray:
    return (np.asarray(srgb, np.float32).reshape(3, 1) / 255) ** 2.2


def sample_appearance(
    rng: np.random.Generator, male: bool, age: float, ancestry: np.ndarray, accessories: bool
) -> Appearance:
    """Samples a random appearance.

    Args:
        rng: The person's random generator.
        male: Whether the person may have a beard or be bald.
        age: From 0 (young) to 1 (old).
        ancestry: [3] MakeHuman's African, Asian and Caucasian mixing weights.
        accessories: Whether the person may have glasses, a fringe or lipstick.
    """
    tone = np.clip((ancestry @ [4.1, 1.5, 0.7] + rng.normal(0, 0.55)) / 5, 0, 1)
    skin = srgb_to_linear((1 - tone) * np.array([238, 200, 180]) + tone * np.array([100, 68, 52]))
    is_fair = rng.random() < ancestry[2]
    hair = np.array(_HAIR_COLOURS[rng.integers(5 if is_fair else 2)]) * rng.uniform(0.85, 1.15)
    grey = np.clip(3 * (age - rng.uniform(0.5, 1)), 0, 1)
    glasses, fringe, lipstick = accessories & (rng.random(3) < [0.2, 0.2, 0.15])
    return Appearance(
        skin=skin,
        lips=skin * np.array([[0.8], [0.52], [0.56]], np.float32) ** (2.5 if lipstick else 1),
        hair=srgb_to_linear((1 - grey) * hair + grey * 175),
        iris=srgb_to_linear(_IRIS_COLOURS[rng.integers(4 if is_fair else 2)]),
        shirt=srgb_to_linear(rng.uniform(30, 200, 3)),
        hairline=rng.uniform(2, 5) if fringe else rng.uniform(5.6, 7.6),
        hair_thickness=rng.uniform(0.4, 2.2),
        bald=male and rng.random() < 0.12,
        brow_width=rng.uniform(0.2, 0.4) + 0.1 * male,
        lash_width=rng.uniform(0.13, 0.2) + 0.06 * (not male),
        beard=rng.uniform(0.3, 0.95) if male and rng.random() < 0.35 else 0.0,
        beard_width=float(rng.choice([2.8, 9, 9])),
        glasses=rng.uniform(0.08, 0.25) if glasses else 0.0,
        waves=rng.normal(0, [0.6, 0.6, 0.6, 3], (6, 4)).astype(np.float32),
    )


def _soft_step(distance: np.ndarray, softness: float) -> np.ndarray:
    """Ramps from 0 to 1 as the signed `distance` crosses zero, over a width of `softness`."""
    return np.clip(distance / softness + 0.5, 0, 1).astype(np.float32, copy=False)


def compute_hair_opacity(
    appearance: Appearance, points: np.ndarray, ears: np.ndarray, softness: float
) -> np.ndarray:
    """Returns the [N] opacity of the hair at [3, N] points of the reference head."""
    x, y, z = points
    top = appearance.hairline
    edge = [top, top, min(top, 3.8), 1.8, -1, 1, 0.6, -3, -7]
    height_above_hairline = y - np.interp(np.arctan2(np.abs(x), z + 6.5), _HAIRLINE_AZIMUTHS, edge)
    opacity = _soft_step(height_above_hairline, softness) * (1 - ears)
    return opacity * _soft_step(3.5 - y, 1.5) if appearance.bald else opacity


def compute_albedo(
    appearance: Appearance, points: np.ndarray, masks: np.ndarray, material: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Evaluates the procedural texture.

    Args:
        appearance: The person's texture parameters.
        points: [3, N] positions on the reference head.
        masks: [4, N] values of `assets.sample_masks` at the points.
        material: [N] each point's `Material`.

    Returns:
        The [3, N] linear RGB albedo, and [N] booleans that are true on the face.
    """
    x, y, z = np.abs(points[0]), points[1], points[2]
    face, lips, ears, mouth = masks

    def compute_gaussian(cx: float, cy: float, cz: float, radius: float) -> np.ndarray:
        return np.exp(((x - cx) ** 2 + (y - cy) ** 2 + (z - cz) ** 2) / (-2 * radius**2))

    def draw_stroke(xs: list[float], ys: list[float], width: object, softness: float) -> np.ndarray:
        ends = _soft_step(np.minimum(x - xs[0], xs[-1] - x), 2 * softness)
        return _soft_step(width - np.abs(y - np.interp(x, xs, ys)), softness) * ends

    blotches = np.sin(appearance.waves[:, :3] @ points + appearance.waves[:, 3:]).sum(0)
    strands = 1 + 0.18 * np.sin(7 * points[0] + 2 * blotches) + 0.08 * blotches
    flush = (
        0.7 * compute_gaussian(4.2, -3.2, 0.5, 1.6)
        + 0.6 * compute_gaussian(0, -3.2, 3.6, 1)
        + 0.7 * ears
    )
    colour = (
        appearance.skin
        * (1 + appearance.blotchiness * blotches)
        * (1 - np.array([[0], [0.2], [0.18]], np.float32) * flush)
    )
    colour *= 1 - 0.25 * compute_gaussian(2.8, 0, 1.3, 1.1)

    def blend_layer(layer: np.ndarray, opacity: np.ndarray) -> None:
        indices = np.flatnonzero(opacity)
        layer = np.broadcast_to(layer, colour.shape)[:, indices]
        colour[:, indices] += (layer - colour[:, indices]) * opacity[indices]

    if appearance.beard:
        top = np.interp(x, [0, 2.4, 3.4, 5.5, 7], [-5.1, -5.3, -6, -4.6, -2])
        jaw = _soft_step(top - y, 0.9) * _soft_step(y + 12.6, 1.5) * _soft_step(z + 6, 1.5)
        blend_layer(
            appearance.hair * strands,
            appearance.beard * jaw * _soft_step(appearance.beard_width - x, 0.8),
        )
    blend_layer(appearance.lips, _soft_step(lips - 0.55, 0.35))
    blend_layer(srgb_to_linear((110, 45, 45)), mouth)
    taper = appearance.brow_width * np.clip(1.5 - 0.2 * x, 0.4, 1)
    brows = draw_stroke([1.1, 2.4, 3.3, 4.1, 5.2], [1.35, 1.62, 1.66, 1.52, 0.9], taper, 0.3)
    blend_layer(0.6 * appearance.hair, 0.9 * brows * (z > -2))
    lid = [1.6, 2.2, 2.92, 3.57, 4.14], [-0.35, 0.07, 0.24, 0.16, -0.13]
    blend_layer(
        srgb_to_linear((25, 20, 20)),
        0.85 * draw_stroke(*lid, appearance.lash_width, 0.15) * (z > 0),
    )
    if appearance.glasses:
        lens = (np.abs((x - 3.2) / 2.5) ** 3 + np.abs((y + 0.4) / 1.7) ** 3) ** (1 / 3)
        rim = _soft_step(appearance.glasses - 2 * np.abs(lens - 1), 0.1)
        arms = _soft_step(appearance.glasses - np.abs(y - 0.3), 0.1) * (lens > 1)
        blend_layer(0.2 * appearance.shirt, np.maximum(rim, arms) * (z > -8))
    hair = compute_hair_opacity(appearance, points, ears, softness=0.5)
    blend_layer(appearance.hair * strands, hair)
    blend_layer(appearance.shirt, _soft_step(np.interp(z, [-11, -3], [-12.5, -16.5]) - y, 0.3))

    eye, pupil_distance = material == Material.EYE, np.hypot(x - 2.94, y + 0.06)
    blend_layer(srgb_to_linear((222, 214, 208)), eye.astype(np.float32))
    blend_layer(appearance.iris, eye * _soft_step(0.58 - pupil_distance, 0.1))
    blend_layer(srgb_to_linear((10, 10, 10)), eye * _soft_step(0.22 - pupil_distance, 0.1))
    blend_layer(srgb_to_linear((160, 75, 78)), (material == Material.TONGUE).astype(np.float32))
    blend_layer(srgb_to_linear((228, 220, 200)), (material == Material.TEETH).astype(np.float32))
    is_face_skin = (np.maximum.reduce([face, lips, mouth]) > 0.5) & (hair < 0.5)
    return colour, is_face_skin | (material != Material.SKIN)
