"""The rendered parts set, a substitute for BP4D, and its harder variant for the shipped weights."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter

from faceparts.data.records import NEUTRAL_LIGHT, Listing, Photo, Record
from faceparts.data.rendered import assets, raster, scene, shapes
from faceparts.types import RenderedHeads

DEFAULT_PERSON_COUNT = 600
IMAGES_PER_PERSON = 16
_SWEEP_IMAGE_COUNT, _EXTRA_SCENE_COUNT = 7, 4
_SEEDS = {False: 1, True: 2}  # the two sets share no person
_FIRST_UNLISTED_PERSON = 1_000_000  # beyond the limit of --data.people


@dataclass(frozen=True)
class Forehead:
    """How far above the brows the face reaches, in centimetres. The repr is part of `data_hash`.

    Attributes:
        mask_height: Of the face mask, or None for a mask that reaches the hairline.
        frame_height: Of the box that the crop is centred on.
    """

    mask_height: float | None = None
    frame_height: float = 4.5


_WHOLE_FOREHEAD = Forehead()
# The standard people and scenes with less forehead, for the table hpcapsule-study.
FOREHEADS = {"short-mask": Forehead(1.0), "short-mask-tight": Forehead(1.0, 1.0)}


def build_listing(
    people: int | None = None, varied: bool = False, forehead: Forehead | None = None
) -> Listing:
    """Lists the portraits.

    Args:
        people: Number of people, or None for the set's default.
        varied: Adds wider poses, looser framing, glasses, fringes, occluders, blur and noise.
        forehead: Replaces the standard extent of the face.
    """
    options: dict[str, Any] = {"forehead": forehead} if forehead else {}
    people = people or (4000 if varied else DEFAULT_PERSON_COUNT)
    images_per_person = 6 if varied else IMAGES_PER_PERSON
    records = [
        Record(
            f"{person_index:04d}/{image_index:02d}.png",
            identity=f"{person_index:04d}",
            render=partial(_render_portrait, varied, person_index, image_index, **options),
        )
        for person_index in range(people)
        for image_index in range(images_per_person)
    ]
    return Listing(records, cropped=True)


def build_yaw_sweep_listing(people: int | None = None) -> Listing:
    """Lists the people of the varied set as colour view pairs.

    Each person has a sweep from profile to profile in one scene, which counts as the neutral light,
    and further images with another expression, light and background each.
    """
    records = []
    for person_index in range(people or 1000):
        rng = np.random.default_rng([_SEEDS[True], person_index, 0, 1])
        sweep_yaws = (
            180
            * (np.arange(_SWEEP_IMAGE_COUNT) + rng.random(_SWEEP_IMAGE_COUNT))
            / _SWEEP_IMAGE_COUNT
            - 90
        )
        for image_index, yaw in enumerate(
            np.round([*sweep_yaws, *rng.uniform(-90, 90, _EXTRA_SCENE_COUNT)], 1).tolist()
        ):
            scene_index = max(image_index + 1 - _SWEEP_IMAGE_COUNT, 0)
            record = Record(
                f"{person_index:04d}/{image_index:02d}_{yaw:+g}.png",
                identity=f"{person_index:04d}",
                yaw=yaw,
                light=f"{scene_index}" if scene_index else NEUTRAL_LIGHT,
                render=partial(_render_portrait, True, person_index, scene_index, yaw=yaw),
            )
            records.append(record)
    return Listing(records, cropped=True)


def render_heads(count: int, size: int) -> RenderedHeads:
    """Renders `count` people who are in no data set, with each pixel's position on the mesh.

    Three in ten are nearly frontal, and the others have yaws of 30 to 95 degrees to either side.
    """
    rng, heads = np.random.default_rng(0), []
    for index in range(count):
        yaw = rng.uniform(*((0, 15) if index % 10 in (0, 3, 6) else (30, 95))) * rng.choice([-1, 1])
        person_index = _FIRST_UNLISTED_PERSON + index
        photo, surface, pixels = _render_scene(True, person_index, 1, size, yaw, max_margin=1.45)
        corners, weights = surface.get_barycentric_maps()
        heads.append(
            (
                np.asarray(photo.image.reduce(2)).transpose(2, 0, 1),
                np.asarray(Image.fromarray(surface.mask).reduce(2)),
                corners[::2, ::2].astype(np.int16),
                weights[::2, ::2].astype(np.float16),
                (pixels[:, :2] + 0.5) / size - 1,
                np.float32(yaw),
            )
        )
    columns = (np.stack(column) for column in zip(*heads, strict=True))
    return RenderedHeads(*map(torch.from_numpy, (shapes.compute_reference_shape(), *columns)))


def _render_portrait(
    varied: bool,
    person_index: int,
    scene_index: int,
    size: int,
    yaw: float | None = None,
    forehead: Forehead = _WHOLE_FOREHEAD,
) -> Photo:
    """Renders one scene of a person. With `yaw`, the head and its light rotate to that angle."""
    max_margin = 1.45 if varied and yaw is None else 1.25
    return _render_scene(varied, person_index, scene_index, size, yaw, max_margin, forehead)[0]


def _render_scene(
    varied: bool,
    person_index: int,
    scene_index: int,
    size: int,
    yaw: float | None,
    max_margin: float,
    forehead: Forehead = _WHOLE_FOREHEAD,
) -> tuple[Photo, scene.Surface, np.ndarray]:
    """Returns a portrait of side 2 * `size`, its surface, and its [V, 3] vertices in pixels."""
    size *= 2  # the crop downsamples it, which anti-aliases
    rng = np.random.default_rng([_SEEDS[varied], person_index, scene_index + 1])
    person, mesh = scene.sample_person(_SEEDS[varied], person_index, varied), assets.load_mesh()
    angles = rng.uniform(-1, 1, 3) * ([65, 22, 12] if varied else [40, 15, 8])
    pose = light_rotation = scene.build_rotation(*angles)
    if yaw is not None:
        light_rotation = scene.build_rotation(0, angles[1] / 2)
        pose = scene.build_rotation(yaw) @ light_rotation
    skin = person.shape + shapes.sample_expression(rng)
    vertices = skin + person.hair_offset

    # The face's box runs from the hairline to the chin.
    landmarks = scene.project_points(skin[mesh.landmarks], pose)
    brows = mesh.landmarks[[19, 24]]
    hairline = scene.project_points(
        skin[brows] + np.array([0, forehead.frame_height, -1], np.float32), pose
    )
    face_points = np.concatenate([landmarks, hairline])[:, :2]
    low, high = face_points.min(0), face_points.max(0)
    is_loosely_framed = varied and yaw is None
    side = (high - low).max() * rng.uniform(1.0 if is_loosely_framed else 1.05, max_margin)
    centre = (low + high) / 2 + side * rng.uniform(-1, 1, 2) * (0.09 if is_loosely_framed else 0.05)
    pixels = scene.map_to_pixels(scene.project_points(vertices, pose), centre, side, size)
    surface = scene.Surface(person.appearance, pixels, size)
    if forehead.mask_height is not None:
        heights = surface.interpolate_values(skin[:, 1:2] - skin[brows, 1].mean())[0]
        surface.mask.flat[surface.covered[heights > forehead.mask_height]] = 0

    normals = raster.compute_vertex_normals(vertices, mesh.triangles)
    light_direction = light_rotation.T @ scene.compute_light_direction(
        rng.uniform(-65, 65), rng.uniform(-10, 50)
    )
    key_light = scene.compute_direct_light(vertices, normals, light_direction) * rng.uniform(
        0.3, 0.9
    )
    fill_light = (
        scene.compute_ambient_light() * (0.75 + 0.25 * (normals @ pose[2])) * rng.uniform(0.2, 0.6)
    )
    highlight = (
        key_light
        * scene.compute_specular(normals, light_direction, pose)
        * rng.uniform(0.02, 0.2 if varied else 0.1)
    )
    diffuse, specular = surface.interpolate_values(np.stack([key_light + fill_light, highlight], 1))
    tint = np.exp(rng.normal(0, 0.15 if varied else 0.06, (3, 1))).astype(np.float32)
    background = np.asarray(_sample_background(rng, size), np.float32).transpose(2, 0, 1) / 255
    composite = surface.composite_over(background, tint * (surface.albedo * diffuse + specular))

    photo = Image.fromarray((255 * composite + 0.5).astype(np.uint8).transpose(1, 2, 0))
    portrait = Photo(
        _degrade_image(rng, photo) if varied and (yaw is None or scene_index) else photo,
        Image.fromarray(surface.mask),
        scene.map_to_pixels(landmarks, centre, side, size)[:, :2],
    )
    return portrait, surface, pixels


def _sample_colours(rng: np.random.Generator, count: int = 1) -> np.ndarray:
    """Returns [count, 3] uint8 colours, biased toward low saturation."""
    values = rng.uniform(20, 235, (count, 1)) + rng.normal(0, rng.uniform(0, 55), (count, 3))
    return np.clip(values, 0, 255).astype(np.uint8)


def _draw_polygons(rng: np.random.Generator, image: Image.Image, count: int, radius: float) -> None:
    draw = ImageDraw.Draw(image)
    for _ in range(count):
        corners = (rng.random(2) + rng.uniform(-radius, radius, (4, 2))) * image.width
        draw.polygon(corners.ravel().tolist(), fill=tuple(_sample_colours(rng)[0].tolist()))


def _sample_background(rng: np.random.Generator, size: int) -> Image.Image:
    grid_size = int(rng.integers(1, 7))
    colour_grid = Image.fromarray(
        _sample_colours(rng, grid_size**2).reshape(grid_size, grid_size, 3)
    )
    image = colour_grid.resize((size, size), Image.Resampling.BILINEAR)
    _draw_polygons(rng, image, int(rng.integers(6)), radius=0.5)
    return image


def _degrade_image(rng: np.random.Generator, image: Image.Image) -> Image.Image:
    _draw_polygons(rng, image, int(rng.choice([0, 0, 0, 1, 2])), radius=0.22)
    if rng.random() < 0.3:
        image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0, 0.016) * image.width))
    if rng.random() < 0.1:
        image = image.convert("L").convert("RGB")
    noise = rng.standard_normal((image.height, image.width, 3), np.float32) * rng.uniform(0, 10)
    return Image.fromarray(np.clip(np.asarray(image) + noise, 0, 255).astype(np.uint8))
