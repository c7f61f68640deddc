"""Compares the detector with YuNet: `python -m benchmarks.detection --help`. It needs `yuface`.

A face is found if a box is centred within 0.3 of its height, and is from 2/3 to 3/2 as high. No data
set labels every face, so a box is false if it is on no labelled face and the other detector has none
there either. The control predicts one face at the centre of every image.
"""

import csv
import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jsonargparse import auto_cli
from PIL import Image

import faceparts
from benchmarks.measure import measure_median_seconds, print_header, print_row
from faceparts.data.preprocessing.crop import crop_image
from faceparts.detection.detector import find_faces
from faceparts.geometry import Box, Window, extract_five_points
from faceparts.io import images
from faceparts.io.pts import read_pts
from tools.detector.teacher import run_teacher

# In this module a face box is a row of centre x, centre y and height.
Scene = tuple[Image.Image, np.ndarray]
_YUNET_MIN_SCORE, _YUNET_MAX_SIDE = 0.7, 960  # it warns of worse results on larger images
_ROLL_DEGREES, _ROLLED_PHOTO_SIDE = (0, 30, -45, 60, 90, -90, 135, 180), 320


def _to_rows(boxes: Iterable[Box]) -> np.ndarray:
    return np.array([[x + w / 2, y + h / 2, h] for x, y, w, h in boxes]).reshape(-1, 3)


def detect_with_ours(photo: Image.Image) -> np.ndarray:
    return _to_rows(face.box for face in find_faces(photo))


def detect_with_yunet(photo: Image.Image) -> np.ndarray:
    scale = min(max(_YUNET_MAX_SIDE / max(photo.size), 1 / 3), 1)  # a third keeps small faces
    return run_teacher(_scale_photo(photo, scale), _YUNET_MIN_SCORE)[0][:, [0, 1, 3]] / scale


def detect_centre(photo: Image.Image) -> np.ndarray:
    return np.array([[photo.width / 2, photo.height / 2, min(photo.size) / 2]])


DETECTORS: dict[str, Callable[[Image.Image], np.ndarray]] = {
    "Ours": detect_with_ours,
    "YuNet": detect_with_yunet,
    "Control": detect_centre,
}
_RECALL_COLUMNS = [
    "Images",
    "Faces",
    *(f"{name}, %" for name in DETECTORS),
    "Our false",
    "YuNet's false",
]


def _scale_photo(photo: Image.Image, scale: float) -> Image.Image:
    size = round(photo.width * scale), round(photo.height * scale)
    return photo.resize(size, Image.Resampling.BILINEAR, reducing_gap=2)


def match_boxes(predicted: np.ndarray, true_boxes: np.ndarray) -> np.ndarray:
    """Returns [P, T] booleans: whether each predicted box matches each true box."""
    distance = np.linalg.norm(predicted[:, None, :2] - true_boxes[:, :2], axis=2) / true_boxes[:, 2]
    return (distance < 0.3) & (np.abs(np.log(predicted[:, 2:] / true_boxes[:, 2])) < math.log(1.5))


def _compute_face_box(points: np.ndarray) -> np.ndarray:
    """Returns the box of an upright face. Its landmarks end at the brows, so the top is extended."""
    low, high = points.min(0), points.max(0)
    low[1] -= 0.3 * (high[1] - low[1])
    return np.array([*(low + high) / 2, (high - low).max()])


def iter_labelled_photos(directory: Path) -> Iterator[tuple[Path, list[np.ndarray]]]:
    """Yields each photo with all its faces' landmarks. 300-W stores one copy of a photo per face."""
    photos = defaultdict(list)
    for path in sorted(directory.rglob("*.pts")):
        photos[path.stem.partition("_")[0]].append(path)
    for paths in photos.values():
        if "helen" in paths[0].as_posix():  # there the copies are cropped differently
            yield from ((path.with_suffix(".jpg"), [read_pts(path)]) for path in paths)
        else:
            yield paths[0].with_suffix(".jpg"), [read_pts(path) for path in paths]


def iter_photo_scenes(directory: Path, min_face_count: int = 1) -> Iterator[Scene]:
    for path, faces in iter_labelled_photos(directory):
        if len(faces) >= min_face_count:
            yield images.load_image(path), np.array([_compute_face_box(points) for points in faces])


def rotate_scenes(scenes: Iterable[Scene]) -> Iterator[Scene]:
    for (photo, faces), degrees in zip(scenes, cycle([35, -35])):
        scale = min(200 / faces[0, 2], 1)
        photo, faces = _scale_photo(photo, scale), scale * faces[:1]
        yield photo.rotate(degrees, Image.Resampling.BILINEAR, center=tuple(faces[0, :2])), faces


def shrink_scenes(scenes: Iterable[Scene], background_paths: list[Path]) -> Iterator[Scene]:
    """Pastes each photo, scaled to a face height of 100 px, at random on a 12 MP background."""
    rng = np.random.default_rng(0)
    backgrounds = [images.load_image(path).resize((4000, 3000)) for path in background_paths[:8]]
    for (photo, faces), background in zip(scenes, cycle(backgrounds)):
        scale, scene = 100 / faces[0, 2], background.copy()
        left, top = rng.integers([3000, 2000]).tolist()
        scene.paste(_scale_photo(photo, scale), (left, top))
        yield scene, scale * faces[:1] + [left, top, 0]


def iter_profile_scenes(cfp: Path, tuning: bool) -> Iterator[Scene]:
    """Yields CFP's profiles: those of the first 250 people if `tuning`, and otherwise the others'."""
    for path in sorted(cfp.glob("Data/Images/**/profile/*.jpg"), key=lambda p: p.parts[-3:]):
        if (int(path.parts[-3]) <= 250) == tuning:
            fiducials = cfp.joinpath("Data", "Fiducials", *path.parts[-3:]).with_suffix(".txt")
            yield (
                images.load_image(path),
                _compute_face_box(np.loadtxt(fiducials, delimiter=","))[None],
            )


def iter_masked_scenes(directory: Path) -> Iterator[Scene]:
    """Yields photos with their masked faces: class 0 of a YOLO label file beside each photo.

    The labels enclose whole heads, so each is reduced to its face.
    """
    for path in sorted(directory.rglob("*.jpg")):
        rows = np.array(path.with_suffix(".txt").read_text().split(), float).reshape(-1, 5)
        if (rows[:, 0] == 0).any():
            photo = images.load_image(path)
            x, y, _, height = (rows[rows[:, 0] == 0, 1:] * (photo.size * 2)).T
            yield photo, np.column_stack([x, y + 0.1 * height, 0.8 * height])


def group_crops_by_race(fairface: Path, split: str) -> dict[str, list[Path]]:
    paths_by_race = defaultdict(list)
    existing_paths = {f"{split}/{path.name}": path for path in fairface.glob(f"**/{split}/*.jpg")}
    with (fairface / f"fairface_label_{split}.csv").open() as table:
        for line in csv.DictReader(table):
            if line["file"] in existing_paths:
                paths_by_race[line["race"]].append(existing_paths[line["file"]])
    return dict(sorted(paths_by_race.items()))


def iter_crop_scenes(paths: list[Path]) -> Iterator[Scene]:
    for photo in map(images.load_image, paths):
        yield photo, photo.width * np.array([[0.5, 0.45, 1.05]])


def report_recall(name: str, scenes: Iterable[Scene]) -> None:
    image_count, face_count, hit_counts, false_counts = 0, 0, np.zeros(len(DETECTORS)), np.zeros(2)
    for photo, true_boxes in scenes:
        boxes = [detect(photo) for detect in DETECTORS.values()]
        image_count, face_count = image_count + 1, face_count + len(true_boxes)
        hit_counts += [match_boxes(predicted, true_boxes).any(0).sum() for predicted in boxes]
        for n in (0, 1):
            reference_boxes = (
                np.vstack([true_boxes, boxes[1 - n]]) if len(true_boxes) else true_boxes
            )
            false_counts[n] += (~match_boxes(boxes[n], reference_boxes).any(1)).sum()
    recalls = (100 * hit_counts / face_count).tolist() if face_count else [""] * len(DETECTORS)
    print_row(name, image_count, face_count, *recalls, *false_counts.astype(int))


def report_landmark_error(directory: Path, weights: str | None) -> None:
    """Prints the landmark error of `model.find`. A missed face has an infinite error."""
    model, errors, normalized_shapes = faceparts.load(weights), [], []
    for path, (points,) in iter_labelled_photos(directory):
        five_landmarks, faces = extract_five_points(points), model.find(path)
        eyes = np.linalg.norm(five_landmarks[0] - five_landmarks[1])
        centres = _to_rows(face.box for face in faces)
        matching = np.flatnonzero(match_boxes(centres, _compute_face_box(points)[None]))
        if not len(matching):
            errors.append(math.inf)
            continue
        face, (x, y, height) = faces[matching[0]], centres[matching[0]]
        errors.append(
            100 * np.linalg.norm(np.asarray(face.landmarks) - five_landmarks, axis=1).mean() / eyes
        )
        normalized_shapes.append(np.vstack([five_landmarks - [x, y], [eyes, eyes]]) / height)
    shapes, eyes = np.array(normalized_shapes)[:, :5], np.array(normalized_shapes)[:, 5, 0]
    mean_shape = 100 * np.linalg.norm(shapes - shapes.mean(0), axis=2).mean(1) / eyes
    print_header(
        "Five landmarks in HELEN's whole photos",
        "",
        "Median error, % of the eye distance",
        "Missed",
    )
    median = np.median(np.nan_to_num(errors, nan=math.inf))  # a hidden landmark is an error
    print_row("`model.find`", float(median), int(np.isinf(errors).sum()))
    print_row("Control: their mean shape in our box", float(np.median(mean_shape)), "")


def report_roll_accuracy(directory: Path, weights: str | None, photo_count: int) -> None:
    """Prints how often `model.find` has the right landmarks in photos rotated about their face.

    The control is a perfect model that ignores the roll: it returns the unrotated landmarks.
    """
    model, counts = faceparts.load(weights), np.zeros((len(_ROLL_DEGREES), 4))
    labelled_photos = list(islice(iter_labelled_photos(directory), photo_count))
    for path, (points,) in labelled_photos:
        x, y, height = _compute_face_box(points)
        window, side = Window(x, y, 2.5 * height), _ROLLED_PHOTO_SIDE
        upright = crop_image(images.load_image(path), window, side, repeat_edge=False)
        landmarks = window.to_crop(extract_five_points(points), side)
        for row, degrees in zip(counts, _ROLL_DEGREES, strict=True):
            photo = upright.rotate(degrees, Image.Resampling.BICUBIC)
            expected = Window(side / 2, side / 2, side, math.radians(degrees)).to_crop(
                landmarks, side
            )
            detected = [
                face
                for face in model.find(photo)
                if match_boxes(_to_rows([face.box]), side * np.array([[0.5, 0.5, 0.4]])).any()
            ]
            is_correct = [_are_landmarks_correct(face.landmarks, expected) for face in detected[:1]]
            (boxed,) = model.find(photo, side * np.array([0.3, 0.3, 0.4, 0.4]))
            row += [
                is_correct == [True],
                is_correct == [False],
                _are_landmarks_correct(boxed.landmarks, expected),
                _are_landmarks_correct(landmarks, expected),
            ]
    columns = "Detected and right", "Detected and wrong", "Right in a given box", "Control"
    print_header("Landmarks of rotated HELEN photos, % of faces", "Degrees", *columns)
    for degrees, row in zip(_ROLL_DEGREES, counts, strict=True):
        print_row(degrees, *(100 * row / len(labelled_photos)).tolist())


def _are_landmarks_correct(landmarks: Any, expected: np.ndarray) -> bool:
    """Returns whether the mean error is at most 20% of the eye distance. NaN is wrong."""
    error = np.linalg.norm(np.asarray(landmarks) - expected, axis=1).mean()
    return bool(error <= 0.2 * np.linalg.norm(expected[0] - expected[1]))


def report_latency(scenes: Iterable[Scene]) -> None:
    """Prints both detectors' latency. Here YuNet also receives the full-size photo."""
    photos = [photo for photo, _ in islice(scenes, 8)]
    print_header("Milliseconds for a group photo, on one core", "Size", "Ours", "YuNet")
    for size in ((224, 224), (640, 480), (1920, 1080), (4000, 3000)):
        resized = [photo.resize(size) for photo in photos[: 8 if size[0] < 4000 else 2]]
        times = [
            [measure_median_seconds(lambda d=d, p=p: d(p), 0.1) for p in resized]
            for d in (find_faces, run_teacher)
        ]
        print_row(f"{size[0]} x {size[1]}", *(1000 * np.mean(times, 1)).tolist())


def main(
    fairface: Path,
    w300: Path,
    cfp: Path,
    things: list[Path],
    masked: Path | None = None,
    only: str = "faces speed landmarks roll",
    tuning: bool = False,
    most: int | None = None,
    weights: str | None = None,
) -> None:
    """Prints Markdown tables.

    Args:
        fairface: FairFace's directory.
        w300: 300-W's directory, with helen/ and afw/.
        cfp: CFP's directory.
        things: Directories of images that contain no face and were not trained on.
        masked: A directory of photos of people in masks, with YOLO labels in which class 0 is a
            masked face.
        only: The tables to print.
        tuning: Whether to use the training lists, and skip AFW.
        most: Maximum number of images per table row.
        weights: The run or checkpoint whose landmarks are measured.
    """
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "Image size", module="yuface")
    helen = w300 / "helen" / ("trainset" if tuning else "testset")
    if "faces" in only:
        negative_paths = [
            directory / name for directory in things for name in images.list_image_files(directory)
        ]
        races = group_crops_by_race(fairface, "train" if tuning else "val")
        rows = {
            **{f"FairFace: {race}": iter_crop_scenes(paths) for race, paths in races.items()},
            **({} if tuning else {"AFW's group photos": iter_photo_scenes(w300 / "afw", 2)}),
            "HELEN": iter_photo_scenes(helen),
            "HELEN, tilted by 35°": rotate_scenes(iter_photo_scenes(helen)),
            "HELEN, 100 px in 12 MP": shrink_scenes(
                islice(iter_photo_scenes(helen), 100), negative_paths
            ),
            "CFP's profiles": iter_profile_scenes(cfp, tuning),
            "Things": ((images.load_image(path), np.empty((0, 3))) for path in negative_paths),
        }
        print_header("Faces found", "", *_RECALL_COLUMNS)
        for name, scenes in rows.items():
            report_recall(name, islice(scenes, most))
    if masked:
        print_header("Masked faces found", "", *_RECALL_COLUMNS)
        report_recall("Masked faces", islice(iter_masked_scenes(masked), most))
    if "speed" in only:
        report_latency(iter_photo_scenes(w300 / "afw", 2))
    if "landmarks" in only:
        report_landmark_error(helen, weights)
    if "roll" in only:
        report_roll_accuracy(helen, weights, most or 100)


if __name__ == "__main__":
    auto_cli(main, as_positional=False)
