"""Rendered photos with masks of classes that the shipped weights lack."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from tests import support

LIPS, LEFT_EYE, RIGHT_EYE, NECK = 255, 7, 40, 3
BOX = (72, 40, 112, 112)
_PHOTO_SIZE, _CORNER = (256, 224), (64, 32)
# The last landmark is hidden on every face.
_LANDMARK_INDICES = [36, 39, 42, 45, 30, 48, 54, 8]


def render_photo(person):
    return support.composite_faces(_PHOTO_SIZE, (person, 128, _CORNER))


def get_landmarks(person):
    landmarks = (support.render_portrait(person).landmarks + _CORNER)[_LANDMARK_INDICES]
    landmarks[-1] = np.nan
    return landmarks


def render_mask(person, with_neck=False):
    """Returns [H, W] class numbers. The neck is a band below the standard crop."""
    points, mask = support.render_portrait(person).landmarks + _CORNER, Image.new("L", _PHOTO_SIZE)
    drawer = ImageDraw.Draw(mask)
    drawer.polygon(points[48:60].round().ravel().tolist(), LIPS)
    for number, eye in ((LEFT_EYE, points[36:42]), (RIGHT_EYE, points[42:48])):
        drawer.circle(eye.mean(0).tolist(), 7, number)
    if with_neck:
        drawer.rectangle((100, 150, 156, 172), NECK)
    return np.array(mask)


def write_dataset(root, people, masks=True, landmarks=False, with_neck=False, splits=()):
    root, rows = Path(root), []
    root.mkdir(parents=True)
    for index, person in enumerate(people):
        row = {"file": f"{person}.png"}
        row |= zip(("box_x", "box_y", "box_w", "box_h"), BOX, strict=True)
        render_photo(person).save(root / row["file"])
        if masks:
            row["part_mask"] = f"{person}-classes.png"
            Image.fromarray(render_mask(person, with_neck)).save(root / row["part_mask"])
        for number, point in enumerate(get_landmarks(person) if landmarks else ()):
            row[f"x{number}"], row[f"y{number}"] = ("", "") if np.isnan(point[0]) else point
        rows.append(row | ({"split": splits[index]} if splits else {}))
    with (root / "labels.csv").open("w", newline="") as stream:
        writer = csv.DictWriter(stream, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return root
