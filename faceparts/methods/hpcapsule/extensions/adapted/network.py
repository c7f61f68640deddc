"""What adapted weights predict with: the frozen dense network, a class parser and a landmark locator."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparts.methods.hpcapsule.extensions.adapted.heads import ClassParser, LandmarkLocator
from faceparts.methods.hpcapsule.extensions.adapted.settings import AdaptedSettings
from faceparts.methods.hpcapsule.extensions.dense.network import DenseNetwork
from faceparts.nn import affine
from faceparts.types import Hierarchy, Parts


class AdaptedNetwork(nn.Module):
    """Predicts a user's classes, landmarks or both.

    Its input may be wider than the dense network's, at the same scale. Only `parser` sees all of it.

    Attributes:
        base: The unchanged dense network. It gives the hierarchy, the keypoints from which
            `locator` starts, and the parts if there is no `parser`.
        parser: None without classes.
        locator: None without landmarks.
    """

    def __init__(self, settings: AdaptedSettings) -> None:
        super().__init__()
        self.settings = settings
        self.base = base = DenseNetwork(settings.parse_dense_settings())
        class_count, landmark_count = len(settings.class_values), settings.landmark_count
        self.parser = ClassParser(base.student, class_count) if class_count else None
        self.locator = (
            LandmarkLocator(base.student, landmark_count, base.point_count)
            if landmark_count
            else None
        )
        self.part_count = class_count or base.part_count
        self.point_count = base.point_count if landmark_count else 0
        self._margin = (settings.image_size - base.settings.image_size) // 2

    def forward(self, images: Tensor) -> tuple[Parts, Hierarchy]:
        """Parses [B, 3, S, S] crops whose values run from 0 to 1."""
        parts = self.segment(images)
        return parts, self._build_hierarchy(images, parts)

    def segment(self, images: Tensor) -> Parts:
        """Returns the first result of `forward`."""
        if self.locator is None:
            return self._segment_classes(images)
        faces = self._crop_faces(images)
        parts = self.base.segment(faces)
        points, size = parts.points, faces.shape[-1]
        assert points is not None
        landmarks = affine.to_pixels(self.locator(faces, affine.from_pixels(points, size)), size)
        return replace(
            self._segment_classes(images) if self.parser else parts,
            points=points + self._margin,
            landmarks=landmarks + self._margin,
        )

    def parse(self, images: Tensor) -> Hierarchy:
        """Returns the second result of `forward`."""
        return self._build_hierarchy(images, self.segment(images))

    def _crop_faces(self, images: Tensor) -> Tensor:
        """Returns the central region that is the dense network's input."""
        region = slice(self._margin, self.settings.image_size - self._margin)
        return images[..., region, region]

    def _segment_classes(self, images: Tensor) -> Parts:
        assert self.parser is not None
        class_values = torch.tensor(self.settings.class_values, device=images.device)
        maps = self.parser(images).softmax(1)[:, 1:]
        return Parts.from_maps(maps, class_values=class_values.expand(maps.shape[0], -1))

    def _build_hierarchy(self, images: Tensor, parts: Parts) -> Hierarchy:
        """Relates each subpart to the classes at its centre. On the background it is absent."""
        hierarchy = self.base.parse(self._crop_faces(images))
        if self.parser is None:
            return hierarchy
        size, positions = self.settings.image_size, hierarchy.positions + self._margin
        grid = affine.from_pixels(positions, size)[:, None]
        fractions = functional.grid_sample(parts.maps, grid, align_corners=False)[:, :, 0].mT + 1e-9
        foreground = fractions.sum(2)
        return replace(
            hierarchy,
            presence=hierarchy.presence * (foreground > 0.5),
            positions=positions,
            relations=fractions / foreground[..., None],
            poses=hierarchy.poses * (self.base.settings.image_size / size),
        )


def build_stored_network(**stored: Any) -> nn.Module:
    """Builds the network from a checkpoint's complete settings, without importing Lightning."""
    return AdaptedNetwork(AdaptedSettings(**stored))
