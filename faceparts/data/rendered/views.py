"""The rendered views set, a substitute for Multi-PIE: every person at 9 yaws under 20 lights."""

from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
from PIL import Image

from faceparts.data.records import NEUTRAL_LIGHT, Listing, Photo, Record
from faceparts.data.rendered import assets, paint, raster, scene
from faceparts.geometry import Box, Jitter

DEFAULT_PERSON_COUNT = 337
DEFAULT_TRAINING_PERSON_COUNT = 200
YAWS = range(-60, 61, 15)
_SEED = 3
_NEUTRAL_LIGHT_INDEX = 7  # the frontal flash, as in Multi-PIE
_ALIGNMENT_JITTER = Jitter(rotation=1, zoom=0.01, shift=0.3 / 32)

# Azimuth and elevation, fixed to the head. The first and the last light have no flash.
_FLASH_ANGLES = [(azimuth, 0) for azimuth in range(-90, 91, 15)]
_FLASH_ANGLES += [(azimuth, 35) for azimuth in range(-60, 61, 30)]
LIGHT_COUNT = len(_FLASH_ANGLES) + 2


@dataclass(frozen=True)
class Studio:
    """Lighting, background and texture settings. The defaults define the standard set.

    The repr is part of `data_hash`, so the names of the class and its fields must not change.
    """

    room_light: float = 0.08
    flash: float = 0.85
    wall: tuple[float, float] = (0.1, 0.5)  # range of the background's grey level
    blotchiness: float = paint.Appearance.blotchiness


# Each variant removes one difficulty, for the table mvp-study.
STUDIOS = {
    "standard": Studio(),
    "soft-light": Studio(room_light=0.45, flash=0.48),
    "one-wall": Studio(wall=(0.3, 0.3)),
    "marked-skin": Studio(blotchiness=0.1),
}


def build_listing(
    people: int | None = None, studio: Studio = STUDIOS["standard"], crowd: bool = False
) -> Listing:
    """Lists every person at every yaw under every light.

    Args:
        people: Number of people, or None for Multi-PIE's.
        studio: The rendering settings.
        crowd: Quadruples the training people, and keeps the test people.
    """
    people = people or DEFAULT_PERSON_COUNT
    training_count = round(people * DEFAULT_TRAINING_PERSON_COUNT / DEFAULT_PERSON_COUNT)
    # `data_hash` covers the render arguments, and stored runs of the standard set had no `studio`.
    render_options: dict[str, Any] = {} if studio == STUDIOS["standard"] else {"studio": studio}
    records = [
        Record(
            f"{person_index + 1:03d}/{yaw:+03d}_{light:02d}.png",
            identity=f"{person_index + 1:03d}",
            split="test" if training_count <= person_index < people else "train",
            yaw=yaw,
            light=NEUTRAL_LIGHT if light == _NEUTRAL_LIGHT_INDEX else f"{light:02d}",
            jitter=_ALIGNMENT_JITTER,
            render=partial(_render_photo, person_index, yaw, light, **render_options),
        )
        for person_index in range(people + 3 * training_count * crowd)
        for yaw in YAWS
        for light in range(LIGHT_COUNT)
    ]
    return Listing(records, cropped=True)


def _render_photo(
    person_index: int, yaw: int, light: int, size: int, studio: Studio = STUDIOS["standard"]
) -> Photo:
    images, landmarks = _render_all_lights(studio, person_index, yaw, size)
    side = images.shape[-1]
    box = Box(0.11 * side, 0.11 * side, 0.78 * side, 0.78 * side)
    return Photo(Image.fromarray(images[light]), landmarks=landmarks, box=box)


@cache
def _compute_flash_directions() -> list[np.ndarray]:
    return [scene.compute_light_direction(*flash) for flash in _FLASH_ANGLES]


@lru_cache(maxsize=64)
def _compute_head_lighting(person_index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the view-independent vertices, normals and [V, flash count] irradiance."""
    person = scene.sample_person(_SEED, person_index)
    vertices = person.shape + person.hair_offset
    normals = raster.compute_vertex_normals(vertices, assets.load_mesh().triangles)
    irradiance = [
        scene.compute_direct_light(vertices, normals, light_direction)
        for light_direction in _compute_flash_directions()
    ]
    return vertices, normals, np.stack(irradiance, 1)


@lru_cache(maxsize=64)
def _render_all_lights(
    studio: Studio, person_index: int, yaw: int, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns [LIGHT_COUNT, S, S] uint8 images and their [68, 2] landmarks, where S = 2.25 * size."""
    size = round(2.25 * size)
    person, pose = scene.sample_person(_SEED, person_index), scene.build_rotation(yaw)
    vertices, normals, irradiance = _compute_head_lighting(person_index)

    # Aligned by the eyes and the mouth, as Multi-PIE crops are: head size reveals no identity.
    landmarks = scene.project_points(person.shape[assets.load_mesh().landmarks], pose)
    eyes, mouth = landmarks[36:48, :2].mean(0), landmarks[48:60, :2].mean(0)
    side = 2.7 * (mouth[1] - eyes[1])
    centre = 0.6 * eyes + 0.4 * mouth - [0.12 * side * np.sin(np.radians(yaw)), 0]
    pixels = scene.map_to_pixels(scene.project_points(vertices, pose), centre, side, size)
    surface = scene.Surface(
        replace(person.appearance, blotchiness=studio.blotchiness), pixels, size
    )

    specular = np.stack(
        [
            scene.compute_specular(normals, light_direction, pose)
            for light_direction in _compute_flash_directions()
        ],
        1,
    )
    grey_albedo = np.array([0.299, 0.587, 0.114], np.float32) @ surface.albedo
    ambient = (
        studio.room_light
        * grey_albedo
        * surface.interpolate_values(scene.compute_ambient_light()[:, None])
    )
    flash = studio.flash * grey_albedo * surface.interpolate_values(irradiance)
    flash += 0.06 * surface.interpolate_values(irradiance * specular)
    radiance = ambient + np.pad(flash, ((1, 1), (0, 0)))
    # Each view has its own background, since a fixed grey would be a reference for the skin tone.
    rng = np.random.default_rng([_SEED, person_index, yaw + 360])
    images = surface.composite_over(
        np.full((LIGHT_COUNT, size, size), rng.uniform(*studio.wall)), radiance
    )
    images = 255 * images + 4 * rng.standard_normal(images.shape, np.float32)
    landmarks = scene.map_to_pixels(landmarks, centre, side, size)[:, :2]
    return np.clip(images + 0.5, 0, 255).astype(np.uint8), landmarks
