"""Face boxes, crop windows, landmark sets and the grid of yaw angles."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

MARGIN = 1.15  # a crop's side over the longer side of the face's box


class Box(NamedTuple):
    """A face's box in pixels: its top-left corner and size, with the image's corner at (0, 0)."""

    x: float
    y: float
    width: float
    height: float


class Jitter(NamedTuple):
    """The limits of a random perturbation of a crop window.

    Attributes:
        rotation: In degrees.
        zoom: As a fraction of the window's side.
        shift: As a fraction of the window's side.
    """

    rotation: float
    zoom: float
    shift: float


@dataclass(frozen=True)
class Window:
    """The square region of a photo that a crop samples.

    Attributes:
        x: The centre's distance from the photo's left edge, in pixels.
        y: The centre's distance from the photo's top edge, in pixels.
        side: In pixels.
        rotation: In radians, clockwise.
    """

    x: float
    y: float
    side: float
    rotation: float = 0.0

    @classmethod
    def from_box(cls, box: Box) -> "Window":
        """Returns the window centred on `box`, with the standard margin."""
        side = MARGIN * max(box.width, box.height)
        return cls(box.x + box.width / 2, box.y + box.height / 2, side)

    @classmethod
    def from_image_size(cls, width: float, height: float) -> "Window":
        """Returns the smallest centred window that contains a whole photo."""
        return cls(width / 2, height / 2, max(width, height))

    def rescale(self, factor: float) -> "Window":
        """Returns the same window in a photo that was resized by `factor`."""
        return Window(self.x * factor, self.y * factor, self.side * factor, self.rotation)

    def enlarge(self, factor: float) -> "Window":
        """Returns the window with the same centre and `factor` times the side."""
        return replace(self, side=self.side * factor)

    def get_pixel_bounds(self, size: tuple[int, int]) -> tuple[int, int, int, int]:
        """Returns the left, top, right and bottom of the covered pixels.

        The result is clipped to a photo of `size` (width, height), and holds at least one pixel.
        """
        half_side = self.side / 2 * (abs(math.cos(self.rotation)) + abs(math.sin(self.rotation)))
        left, top = (
            min(max(math.floor(centre - half_side), 0), limit - 1)
            for centre, limit in zip((self.x, self.y), size, strict=True)
        )
        right, bottom = (
            min(math.ceil(self.x + half_side), size[0]),
            min(math.ceil(self.y + half_side), size[1]),
        )
        return left, top, max(right, left + 1), max(bottom, top + 1)

    def apply_jitter(self, jitter: Jitter, rng: np.random.Generator) -> "Window":
        """Returns a copy with a uniformly random shift, zoom and rotation within `jitter`."""
        shift_x, shift_y, zoom, rotation = rng.uniform(-1, 1, 4).tolist()
        return Window(
            self.x + shift_x * jitter.shift * self.side,
            self.y + shift_y * jitter.shift * self.side,
            self.side * (1 + zoom * jitter.zoom),
            self.rotation + math.radians(rotation * jitter.rotation),
        )

    def get_matrix(self, size: int) -> np.ndarray:
        """Returns the [3, 3] map from a crop of `size` pixels to the photo, with origins at the corners."""
        cos, sin = (f(self.rotation) * self.side / size for f in (math.cos, math.sin))
        x, y = self.x - (cos - sin) * size / 2, self.y - (sin + cos) * size / 2
        return np.array([[cos, -sin, x], [sin, cos, y], [0, 0, 1]])

    def to_crop(self, points: np.ndarray, size: int) -> np.ndarray:
        """Maps [N, 2] photo points into a crop of `size`. In both, the first pixel's centre is (0, 0)."""
        return _transform_points(np.linalg.inv(self.get_matrix(size)), points)

    def to_photo(self, points: np.ndarray, size: int) -> np.ndarray:
        """Applies the inverse of `to_crop`."""
        return _transform_points(self.get_matrix(size), points)


def _transform_points(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return (points + 0.5) @ matrix[:2, :2].T + matrix[:2, 2] - 0.5


# Indices into iBUG's 68 landmarks: the corners of each eye, then the nose tip and the mouth's corners.
_FIVE_POINT_INDEX_PAIRS = [[36, 39], [42, 45], [30, 30], [48, 48], [54, 54]]


def extract_five_points(landmarks: Any) -> Any:
    """Returns [..., 5, 2] eye centres, nose tip and mouth corners, from 5 or 68 landmarks."""
    return (
        landmarks
        if landmarks.shape[-2] == 5
        else landmarks[..., _FIVE_POINT_INDEX_PAIRS, :].mean(-2)
    )


VIEW_STEP = 15  # degrees between Multi-PIE's cameras


def round_to_view(yaw: Tensor) -> Tensor:
    """Rounds yaws in degrees to the views that discrete models and tables use."""
    return VIEW_STEP * (yaw / VIEW_STEP).round() + 0.0  # adding zero turns -0 into 0


VIEWS = torch.arange(-90.0, 91, VIEW_STEP)


def get_view_index(yaw: Tensor) -> Tensor:
    """Returns the index in VIEWS of the view nearest to each yaw, in degrees."""
    return (yaw / VIEW_STEP).round().clamp(-6, 6).long() + 6
