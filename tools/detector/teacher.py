"""Labels the training faces with YuNet, and filters out drawings in which it detects a face."""

import math

import numpy as np
from PIL import Image

from tools.detector.sources import Portrait, build_pyramid

_TILE_CONTEXT = 2.0  # a tile spans at most this many heights of its face
# These convert YuNet's boxes to ours, which frame a face as the rendered portraits do.
_BOX_SCALE, _BOX_Y_OFFSET = 1.02, -0.02
_BORDER = 24  # pixels of padding, since YuNet misses a face that fills its input
_ROLL_NOISE = math.radians(8)  # the sources are upright, so a smaller roll is a labelling error


def run_teacher(image: Image.Image, min_score: float = 0.5) -> tuple[np.ndarray, np.ndarray]:
    """Returns YuNet's [N, 4] boxes (centre x, centre y, width, height) and [N, 5, 2] landmarks."""
    import yuface  # only `make detector` installs it

    bgr = np.ascontiguousarray(np.asarray(image)[..., ::-1])
    _, boxes, landmarks = yuface.detect(bgr, min_score)
    boxes = boxes.astype(np.float32)
    boxes[:, :2] += boxes[:, 2:] / 2 + 0.5  # it rounds down
    return boxes, landmarks.reshape(-1, 5, 2).astype(np.float32)


def label_portrait(photo: Image.Image, teacher_width: int, tile_size: int) -> Portrait | None:
    """Labels a photo's face, and crops a tile around it.

    Args:
        photo: An RGB photo of an approximately upright face.
        teacher_width: The width in pixels at which the teacher sees the photo.
        tile_size: The tile's maximum side in pixels.

    Returns:
        None unless the teacher detects exactly one face.
    """
    scale = teacher_width / photo.width
    resized = photo.resize((teacher_width, round(photo.height * scale)), Image.Resampling.BILINEAR)
    padded = Image.new("RGB", (resized.width + 2 * _BORDER, resized.height + 2 * _BORDER), "grey")
    padded.paste(resized, (_BORDER, _BORDER))
    boxes, landmarks = run_teacher(padded, 0.6)
    if len(boxes) != 1 or boxes[0, 3] < teacher_width / 4:
        return None
    x, y, width, height = (boxes[0] - [_BORDER, _BORDER, 0, 0]) / scale
    y, width, height = y + _BOX_Y_OFFSET * height, _BOX_SCALE * width, _BOX_SCALE * height
    radius = _TILE_CONTEXT * height / 2
    left, top = max(round(x - radius), 0), max(round(y - radius), 0)
    tile = photo.crop((left, top, min(x + radius, photo.width), min(y + radius, photo.height)))
    full_width = tile.width
    tile.thumbnail((tile_size, tile_size), Image.Resampling.BILINEAR)
    box = np.array([x - left, y - top, width, height]) * tile.width / full_width
    points = ((landmarks[0] + 0.5 - _BORDER) / scale - [x, y]) / height
    return Portrait(build_pyramid(tile), box, points, _estimate_roll(points))


def _estimate_roll(points: np.ndarray) -> float:
    """Averages the directions of the eye line and of the midline, which dominates in a profile."""
    across = points[1] - points[0] + points[4] - points[3]
    down = points[3] + points[4] - points[0] - points[1]
    roll = math.atan2(across[1] - down[0], across[0] + down[1])
    return roll if abs(roll) > _ROLL_NOISE else 0.0


def has_face(drawing: Image.Image) -> bool:
    """Returns whether the teacher detects a face in an RGBA drawing of at most 128 px."""
    composite = Image.new("RGB", (128, 128), "grey")
    composite.paste(drawing, mask=drawing)
    return len(run_teacher(composite, 0.7)[0]) > 0
