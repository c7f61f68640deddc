"""One face: its crop before inference, and its results in photo coordinates."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from faceparts.data.preprocessing import crop
from faceparts.detection.framing import Framing
from faceparts.geometry import Box, Window
from faceparts.inference.framer import StretchedWindow
from faceparts.inference.labels import project_labels, upsample_labels
from faceparts.inference.network import SubpartLabeller
from faceparts.types import Hierarchy, Parts


class FaceCrop(NamedTuple):
    """A network input, with the framing that maps it back to its photo."""

    framing: Framing
    photo_size: tuple[int, int]
    pixels: np.ndarray  # [C, S, S] uint8

    @classmethod
    def from_photo(
        cls, photo: Image.Image, framing: Framing, channels: int, size: int
    ) -> "FaceCrop":
        image = crop_window(photo, framing.window, size)
        return cls(framing, photo.size, crop.to_channels_first(image, channels))

    def map_to_photo(self, points: np.ndarray) -> np.ndarray:
        """Converts [N, 2] points from crop pixels to photo pixels."""
        window, size = self.framing.window, self.pixels.shape[-1]
        if isinstance(window, StretchedWindow):
            return (points + 0.5) * self.photo_size / size - 0.5
        return window.to_photo(points, size)


def crop_window(photo: Image.Image, window: Window, size: int) -> Image.Image:
    """Returns the window's content as a `size` x `size` image."""
    if isinstance(window, StretchedWindow):
        photo = photo.resize((max(photo.size),) * 2)
        window = Window.from_image_size(*photo.size)
    return crop.crop_image(photo, window, size)


@dataclass(eq=False)
class Face:
    """One result of `Model.find`.

    Points are (x, y) in photo pixels, with the first pixel's centre at (0, 0). `parts` and the
    attributes after it are None if the model lacks that output.

    Attributes:
        box: x, y, width and height, from the hairline to the chin. It may extend past the photo.
        score: The detector's confidence in [0, 1]; None if the detector was not used.
        crop: [C, S, S] the network's input.
        window: The region of the photo that `crop` shows. It is rotated if the face is.
        photo_size: The upright photo's width and height.
        parts: The segmentation in crop coordinates, as a batch of one.
        centroids: [M, 2] part centroids; NaN for an empty part.
        points: [P, 2] keypoints that the model learned without labels.
        landmarks: [5, 2] eye centres, nose tip and mouth corners, from the checkpoint's probe. With
            dense subparts, NaN on a part that is not in view. Weights that were adapted to
            landmarks give those instead, as [L, 2].
        subpart_labeller: Computes `subpart_labels` at their first use.
        hierarchy_parser: Computes `hierarchy` from `crop` at its first use.
    """

    box: Box
    score: float | None
    crop: Tensor = field(repr=False)
    window: Window = field(repr=False)
    photo_size: tuple[int, int] = field(repr=False)
    parts: Parts | None = field(default=None, repr=False)
    centroids: Tensor | None = field(default=None, repr=False)
    points: Tensor | None = field(default=None, repr=False)
    landmarks: Tensor | None = field(default=None, repr=False)
    subpart_labeller: SubpartLabeller | None = field(default=None, repr=False)
    hierarchy_parser: Callable[[Tensor], Hierarchy] | None = field(default=None, repr=False)

    @cached_property
    def hierarchy(self) -> Hierarchy | None:
        """The subparts and their relations in crop coordinates, as a batch of one."""
        return self.hierarchy_parser(self.crop) if self.hierarchy_parser else None

    @cached_property
    def labels(self) -> Tensor | None:
        """[H, W] uint8 at the photo's size: 0 for background, else one of `Model.part_labels`."""
        if self.parts is None:
            return None
        return self._project_to_photo(upsample_labels(self.parts, 0, round(self.window.side)))

    @cached_property
    def subpart_labels(self) -> Tensor | None:
        """[H, W] uint8 at the photo's size: 0 for background, and from 1 the dense subparts."""
        if self.parts is None or self.subpart_labeller is None:
            return None
        labels = torch.from_numpy(upsample_labels(self.parts, 0, round(self.window.side)))
        return self._project_to_photo(self.subpart_labeller(self.crop, labels).numpy())

    def _project_to_photo(self, crop_labels: np.ndarray) -> Tensor:
        patch, (left, top) = project_labels(crop_labels, self.window, self.photo_size)
        labels = torch.zeros(self.photo_size[::-1], dtype=torch.uint8)
        labels[top : top + patch.shape[0], left : left + patch.shape[1]] = torch.from_numpy(patch)
        return labels
