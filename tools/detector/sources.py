"""The source images of the collages, and the archive that stores them between runs."""

import io
import json
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

import numpy as np
from PIL import Image

from faceparts.io.files import write_atomically

Levels = list[np.ndarray]  # [H, W, 3 or 4] uint8 images, each half the size of the previous

_INDEX_NAME = "index.json"
_JPEG_QUALITY = 85


@dataclass
class Portrait:
    """A face with the teacher's labels.

    Attributes:
        levels: The pyramid of a tile around the face.
        box: Centre x, centre y, width and height in the first level.
        landmarks: [5, 2] eyes, nose tip and mouth corners, in box heights from the box's centre.
        roll: In radians, clockwise.
    """

    levels: Levels
    box: np.ndarray
    landmarks: np.ndarray
    roll: float

    @property
    def is_profile(self) -> bool:
        """Whether the view is nearer to a profile than to a front."""
        return bool(np.linalg.norm(self.landmarks[0] - self.landmarks[1]) < 0.2)


@dataclass
class SourceImages:
    """Everything that a collage shows, except what is drawn procedurally."""

    portraits: list[list[Portrait]]  # grouped by source
    source_weights: list[float]  # the sampling probability of each source
    photos: list[Levels]  # without faces
    cutouts: list[Levels]  # RGBA, without faces

    def save(self, path: Path) -> None:
        """Writes a ZIP archive of the first level of each image, with a JSON index."""
        with write_atomically(path) as stream, ZipFile(stream, "w") as archive:

            def add_image(levels: Levels) -> str:
                suffix = "jpg" if levels[0].shape[2] == 3 else "webp"
                name, encoded = f"{len(archive.filelist)}.{suffix}", io.BytesIO()
                image_format = Image.registered_extensions()[f".{suffix}"]
                Image.fromarray(levels[0]).save(encoded, image_format, quality=_JPEG_QUALITY)
                archive.writestr(name, encoded.getvalue())
                return name

            portraits = [
                [
                    [add_image(p.levels), _to_list(p.box), _to_list(p.landmarks), round(p.roll, 3)]
                    for p in source
                ]
                for source in self.portraits
            ]
            photos, cutouts = (list(map(add_image, group)) for group in (self.photos, self.cutouts))
            index = [portraits, self.source_weights, photos, cutouts]
            archive.writestr(_INDEX_NAME, json.dumps(index))

    @classmethod
    def load(cls, path: Path) -> "SourceImages":
        """Reads an archive that `save` wrote."""
        with ZipFile(path) as archive:

            def load_levels(name: str) -> Levels:
                return build_pyramid(Image.open(io.BytesIO(archive.read(name))))

            index, source_weights, photos, cutouts = json.loads(archive.read(_INDEX_NAME))
            portraits = [
                [
                    Portrait(load_levels(name), np.array(box), np.array(landmarks), roll)
                    for name, box, landmarks, roll in source
                ]
                for source in index
            ]
            return cls(
                portraits, source_weights, [*map(load_levels, photos)], [*map(load_levels, cutouts)]
            )


def _to_list(values: np.ndarray) -> list[float]:
    rounded: list[float] = values.astype(float).round(3).tolist()
    return rounded


def build_pyramid(image: Image.Image) -> Levels:
    levels = [np.array(image)]
    while min(image.size) >= 24:
        image = image.reduce(2)
        levels.append(np.array(image))
    return levels
