"""Poses, projects and lights a person's head."""

from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from scipy.spatial.transform import Rotation

from faceparts.data.rendered import assets, paint, raster, shapes

CAMERA_DISTANCE = 90  # cm
_SHADOW_MAP_SIZE = 112  # pixels, spanning 36 cm


@dataclass(frozen=True)
class Person:
    shape: np.ndarray  # [V, 3]
    # [V, 3] separate from `shape`, so that hair does not move the landmarks.
    hair_offset: np.ndarray
    appearance: paint.Appearance


@lru_cache(maxsize=64)
def sample_person(seed: int, index: int, accessories: bool = False) -> Person:
    """Returns the person with that `index` in the population that `seed` defines."""
    rng = np.random.default_rng([seed, index])
    male, age, ancestry = rng.random() < 0.5, rng.beta(1, 1.6), rng.dirichlet([0.3, 0.3, 0.45])
    shape = shapes.sample_shape(rng, male, age, ancestry)
    appearance = paint.sample_appearance(rng, male, age, ancestry, accessories)
    reference = shapes.compute_reference_shape().T
    # The opacity is sampled below each vertex, so that the offset starts above the hairline.
    opacity = paint.compute_hair_opacity(
        appearance,
        reference - np.array([[0], [1], [0]], np.float32),
        _compute_ear_mask(),
        softness=3,
    )
    opacity *= (assets.load_mesh().material == assets.Material.SKIN) * (
        0.2 if appearance.bald else 1
    )
    hair_offset = (
        appearance.hair_thickness
        * opacity[:, None]
        * raster.compute_vertex_normals(shape, assets.load_mesh().triangles)
    )
    return Person(shape, hair_offset, appearance)


@cache
def _compute_ear_mask() -> np.ndarray:
    mesh = assets.load_mesh()
    uv = np.zeros((len(mesh.vertices), 2), np.float32)
    uv[mesh.triangles] = mesh.corner_uv
    return assets.sample_masks(uv.T)[assets.MASK_NAMES.index("ears")]


def build_rotation(yaw: float, pitch: float = 0, roll: float = 0) -> np.ndarray:
    """Returns the [3, 3] rotation matrix for angles in degrees.

    Positive yaw turns the nose to the image's right, and positive pitch raises it.
    """
    pose = Rotation.from_euler("yxz", [yaw, -pitch, roll], degrees=True)
    return pose.as_matrix().astype(np.float32)


def compute_light_direction(azimuth: float, elevation: float) -> np.ndarray:
    """Returns the unit vector toward a light, in the head's frame. Angles are in degrees."""
    return build_rotation(azimuth) @ build_rotation(0, elevation)[:, 2]


def project_points(vertices: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """Returns [V, 3] x (right), y (down) and depth, in centimetres on the plane through the eyes."""
    points = vertices @ pose.T
    points[:, :2] *= (
        np.array([1, -1], np.float32) * CAMERA_DISTANCE / (CAMERA_DISTANCE - points[:, 2:])
    )
    return points


def map_to_pixels(points: np.ndarray, centre: np.ndarray, side: float, size: int) -> np.ndarray:
    """Maps projected points to pixels, so that `side` cm around `centre` span `size` pixels."""
    pixels = points.copy()
    pixels[:, :2] = (points[:, :2] - centre) * (size / side) + (size - 1) / 2
    return pixels


def compute_direct_light(
    vertices: np.ndarray, normals: np.ndarray, light_direction: np.ndarray
) -> np.ndarray:
    """Returns the [V] diffuse irradiance from one directional light, with cast shadows."""
    right = np.cross([1e-3, 1, 0], light_direction)
    right /= np.linalg.norm(right)
    axes = np.stack([right, -np.cross(light_direction, right), light_direction]).astype(np.float32)
    light_space_points = (vertices + 0.3 * normals + np.array([0, 4, 6], np.float32)) @ axes.T
    points = map_to_pixels(light_space_points, np.zeros(2), 36, _SHADOW_MAP_SIZE)
    visibility = raster.compute_light_visibility(
        points, assets.load_mesh().triangles, _SHADOW_MAP_SIZE, 0.8
    )
    return visibility * np.maximum(normals @ axes[2], 0)


@cache
def compute_ambient_light() -> np.ndarray:
    """Returns the [V] unoccluded fraction of the sky, baked once with the mouth slightly open."""
    vertices = shapes.compute_reference_shape() + 0.25 * assets.load_action("jawOpen")
    normals = raster.compute_vertex_normals(vertices, assets.load_mesh().triangles)
    sky_directions = np.random.default_rng(0).normal(size=(96, 3))
    sky_directions /= np.linalg.norm(sky_directions, axis=1, keepdims=True)
    irradiance = np.sum(
        [
            compute_direct_light(vertices, normals, light_direction)
            for light_direction in sky_directions
        ],
        axis=0,
    )
    return (irradiance / np.maximum(normals @ sky_directions.T, 0).sum(1)).astype(np.float32)


def compute_specular(
    normals: np.ndarray, light_direction: np.ndarray, pose: np.ndarray
) -> np.ndarray:
    """Returns the [V] Blinn-Phong specular term for one directional light."""
    half_vector = (light_direction + pose[2]).astype(np.float32)
    return np.maximum(normals @ (half_vector / np.linalg.norm(half_vector)), 0.3) ** 24


class Surface:
    """The textured head rasterized for one camera, which can then be shaded under any lighting.

    Attributes:
        covered: [N] flat indices of the pixels that the head covers.
        albedo: [3, N] linear RGB at those pixels.
        mask: [size, size] uint8, 255 on the face.
    """

    def __init__(self, appearance: paint.Appearance, pixels: np.ndarray, size: int) -> None:
        mesh = assets.load_mesh()
        nearest, weights, _ = raster.rasterize_mesh(pixels, mesh.triangles, size)
        self.size = size
        self.covered = np.flatnonzero(nearest >= 0)
        triangles = nearest.ravel()[self.covered]
        self._corners = mesh.triangles[triangles]
        self._weights = weights.reshape(-1, 3)[self.covered]
        uv_corners = 3 * triangles[:, None] + np.arange(3, dtype=np.int32)
        uv = raster.interpolate_attributes(mesh.corner_uv.reshape(-1, 2), uv_corners, self._weights)
        self.albedo, is_face = paint.compute_albedo(
            appearance,
            self.interpolate_values(shapes.compute_reference_shape()),
            assets.sample_masks(uv),
            mesh.material[self._corners[:, 0]],
        )
        self.mask = np.zeros((size, size), np.uint8)
        self.mask.flat[self.covered] = 255 * is_face

    def interpolate_values(self, per_vertex: np.ndarray) -> np.ndarray:
        """Interpolates [V, C] vertex values to [C, N] at the covered pixels."""
        values = np.ascontiguousarray(per_vertex, np.float32)
        return raster.interpolate_attributes(values, self._corners, self._weights)

    def get_barycentric_maps(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns each pixel's [size, size, 3] vertex indices and weights, both 0 off the head."""
        corners = np.zeros((self.size**2, 3), self._corners.dtype)
        weights = np.zeros((self.size**2, 3), np.float32)
        corners[self.covered], weights[self.covered] = self._corners, self._weights
        return corners.reshape(self.size, self.size, 3), weights.reshape(self.size, self.size, 3)

    def composite_over(self, background: np.ndarray, radiance: np.ndarray) -> np.ndarray:
        """Composites [C, N] linear radiance over a [C, size, size] background, as sRGB in [0, 1]."""
        image = np.array(background, np.float32).reshape(len(radiance), -1)
        image[:, self.covered] = np.clip(radiance, 1e-6, 1) ** np.float32(1 / 2.2)
        return image.reshape(-1, self.size, self.size)
