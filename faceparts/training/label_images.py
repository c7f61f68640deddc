"""Finds and crops the label images that `score` evaluates."""

import csv
import io
import math
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

from faceparts.data.faces import FacesDataModule
from faceparts.data.preprocessing import crop
from faceparts.errors import UserError
from faceparts.geometry import Box, Window
from faceparts.io import masks
from faceparts.io.files import read_text

_BOX_COLUMNS = "box_x", "box_y", "box_w", "box_h"
_MAX_ASPECT_RATIO_ERROR = 0.02

_Prediction = dict[str, str]  # a row of predictions.csv


def find_label_images(directory: Path, faces: list[tuple[str, Window]]) -> list[Path]:
    """Returns each face's label image.

    For the photo `a/b.jpg`, that is the file that predictions.csv names, or else `a/b.jpg.png`, or
    else `a/b.png`.

    Args:
        directory: The value of `--parts`.
        faces: Each face's photo, relative to the data's root, and its crop window.
    """
    predictions, paths = _read_predictions(directory / "predictions.csv"), []
    photo_by_path: dict[Path, str] = {}
    missing_photos: dict[str, None] = {}
    for photo, window in faces:
        names: list[str | Path] = [f"{photo}.png", Path(photo).with_suffix(".png")]
        if photo in predictions:
            names.insert(0, _select_nearest(predictions[photo], window)["parts"])
        path = next(filter(Path.is_file, (directory / name for name in names)), None)
        if path is None:
            missing_photos[photo] = None
        elif photo_by_path.setdefault(path, photo) != photo:
            raise UserError(
                f"{path} could be for {photo} or {photo_by_path[path]}. Name it {photo}.png."
            )
        else:
            paths.append(path)
    if missing_photos:
        example = Path(next(iter(missing_photos))).with_suffix(".png")
        raise UserError(
            f"{directory} lacks the labels of {len(missing_photos):,} images, such as {example}. "
            "The probes need labels for the training images too."
        )
    return paths


def _read_predictions(path: Path) -> dict[str, list[_Prediction]]:
    """Returns the rows that name a label image, by photo."""
    predictions = defaultdict(list)
    for row in csv.DictReader(io.StringIO(read_text(path) if path.exists() else "", newline="")):
        if row.get("file") and row.get("parts"):
            prediction = {name: row[name] for name in row.keys() & {"file", "parts", *_BOX_COLUMNS}}
            predictions[row["file"].removeprefix("./")].append(prediction)
    return predictions


def _select_nearest(predictions: list[_Prediction], window: Window) -> _Prediction:
    """Selects among the faces of a group photo, each of which has its own label image."""

    def compute_distance(prediction: _Prediction) -> float:
        try:
            other = Window.from_box(Box(*(float(prediction[name]) for name in _BOX_COLUMNS)))
        except (KeyError, TypeError, ValueError):
            raise UserError(
                f"predictions.csv has several faces of {prediction['file']}, so each needs its "
                "box_x, box_y, box_w and box_h."
            ) from None
        return math.dist((other.x, other.y, other.side), (window.x, window.y, window.side))

    return min(predictions, key=compute_distance) if len(predictions) > 1 else predictions[0]


def load_label_crop(datamodule: FacesDataModule, row: int, path: Path) -> np.ndarray:
    """Loads a label image and crops it as its photo was cropped.

    Args:
        datamodule: The data.
        row: The face's index in the crop cache.
        path: A label image in the photo's frame, at any resolution.

    Returns:
        [S, S] label values.
    """
    image = Image.fromarray(masks.load_parts(path))
    *window, width, height = datamodule.crops.columns["window"][row].tolist()
    if datamodule.crops.stretched and width == height:
        image = image.resize((max(image.size),) * 2, Image.Resampling.NEAREST)
    if abs(1 - image.height * width / (image.width * height)) > _MAX_ASPECT_RATIO_ERROR:
        raise UserError(
            f"{path} is {image.width} x {image.height}, unlike its {width:g} x {height:g} photo."
        )
    scaled_window = Window(*window).rescale(image.width / width)
    return np.asarray(crop.crop_labels(image, scaled_window, datamodule.image_size))
