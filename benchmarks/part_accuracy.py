"""The traced parts against landmarks: the mouth, full profiles, and linear probes on AFLW."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from torch import Tensor
from torch.nn import functional

from benchmarks.measure import print_header, print_row
from faceparts.data.faces import FacesDataModule
from faceparts.evaluation import probes, regions
from faceparts.geometry import Window
from faceparts.inference.model import Model
from faceparts.methods.hpcapsule.extensions.dense.student import (
    CLASS_COUNT,
    CLUSTER_COUNTS,
    EYE,
    MOUTH,
    NOSE,
    SKIN,
    Student,
)
from faceparts.nn import affine
from faceparts.nn.filters import compute_pixel_centres, resize_bilinear
from faceparts.types import Parts

_NOSE_PART, _MOUTH_PART = 2, 3  # part indices, after the two eyes
_LONDON_LIPS = np.r_[87:94, 104:109]  # the outer contour, among London's 189 landmarks
_CFP_FEATURES = np.r_[9:18], np.r_[18:25], np.r_[25:30]  # the visible eye and brow, nose and mouth
_CFP_EAR, _CFP_CHIN, _CFP_BRIDGE, _CFP_NOSE_TIP = 1, 8, 18, 21
_MAX_CENTROID_ERROR = 0.12  # of the distance from the bridge of the nose to the chin
_CFP_PERSON_COUNT = 400  # the other 100 chose the threshold for a hidden eye
_DENSE_SUBPART_COUNT = 152


@torch.no_grad()
def segment_with_capsules(model: Model, crops: Tensor) -> Parts:
    """Returns the parts of the capsules alone, upsampled to the size of `crops`."""
    network, size = model.network, crops.shape[-1]
    parts = [network.capsules.segment(network.downsample_images(b)) for b in crops.split(32)]
    return Parts.from_maps(resize_bilinear(Parts.cat(parts).maps, size))


def crop_detected_faces(
    model: Model, paths: Iterable[Path]
) -> Iterator[tuple[Path, Tensor, Window]]:
    """Yields the crop and the window of each photo's most prominent face, as `predict` finds it."""
    for path in sorted(paths):
        for face in model.find(path)[:1]:
            yield path, face.crop, face.window


def load_test_split(model: Model, dataset: str, root: Path) -> dict[str, Tensor]:
    crops = FacesDataModule(dataset=dataset, root=str(root), image_size=model.image_size).crops
    return FacesDataModule.as_floats(crops.get_scoring_batch(crops.get_row_indices("test")))


def compute_overlap(masks: Tensor, truth: Tensor) -> list[float]:
    """Returns the mean IoU of [N, S, S] `masks`, and the mean covered fraction of `truth`, in %."""
    intersection, union = (masks & truth).sum((1, 2)), (masks | truth).sum((1, 2))
    return [100 * float((intersection / area).mean()) for area in (union, truth.sum((1, 2)))]


def print_mouth_scores(model: Model, helen: Path | None, london: Path | None) -> None:
    """Compares the mouth with the hull of the outer lips. The control is the mean of those hulls."""
    size, samples = model.image_size, {}
    if helen:
        batch = load_test_split(model, "300w", helen)
        samples["HELEN's test list"] = batch["image"], batch["landmarks_68"][:, 48:60].numpy()
    if london:
        faces = list(crop_detected_faces(model, london.glob("neutral_front/*.jpg")))
        lips = [
            window.to_crop(np.loadtxt(path.with_suffix(".tem"), skiprows=1, max_rows=189), size)
            for path, _, window in faces
        ]
        crops = torch.stack([crop for _, crop, _ in faces])
        samples["London's neutral fronts"] = crops, np.stack(lips)[:, _LONDON_LIPS]
    print_header("The mouth", "Data", "Faces", "Masks", "IoU, %", "Covered, %")
    for name, (crops, contours) in samples.items():
        truth = torch.stack([regions.rasterize_hull(points, size) for points in contours])
        for method, masks in {
            "Traced": model.segment(crops).masks[:, _MOUTH_PART],
            "The capsules alone": segment_with_capsules(model, crops).masks[:, _MOUTH_PART],
            "Control: mean shape": regions.rasterize_hull(contours.mean(0), size)[None],
        }.items():
            print_row(name, len(crops), method, *compute_overlap(masks, truth))


def check_profiles(parts: Parts, faces_right: Tensor, landmarks: Tensor | None) -> Tensor:
    """Returns [N, 2]: whether the far eye is empty, and whether the other features are in place too.

    With CFP's [N, 30, 2] `landmarks`, each centroid must be near the mean of its own. Without, the
    eye, nose and mouth must be in that order from the top, with the nose in front of the eye.
    """
    centroids, rows = parts.centroids, torch.arange(len(faces_right))
    is_empty = centroids[rows, faces_right.long(), 0].isnan()
    near_eye = centroids[rows, 1 - faces_right.long()]
    features = torch.stack([near_eye, centroids[:, _NOSE_PART], centroids[:, _MOUTH_PART]], 1)
    if landmarks is None:
        is_in_front = (features[:, 1, 0] > features[:, 0, 0]) == faces_right
        is_in_place = (features[..., 1].diff() > 0).all(1) & is_in_front
    else:
        expected = torch.stack([landmarks[:, indices].mean(1) for indices in _CFP_FEATURES], 1)
        height = (landmarks[:, _CFP_CHIN] - landmarks[:, _CFP_BRIDGE]).norm(dim=-1, keepdim=True)
        is_in_place = ((features - expected).norm(dim=-1) < _MAX_CENTROID_ERROR * height).all(1)
    return torch.stack([is_empty, is_empty & is_in_place], 1)


def print_profile_scores(model: Model, london: Path | None, cfp: Path | None) -> None:
    """Scores the detected profiles: all of London's, and one for each of CFP's first 400 people."""
    samples: dict[str, tuple[list[Tensor], Tensor, Tensor | None]] = {}
    if london:
        faces = list(crop_detected_faces(model, london.glob("*_profile/*.jpg")))
        faces_right = torch.tensor(["right" in path.parent.name for path, _, _ in faces])
        samples["London"] = [crop for _, crop, _ in faces], faces_right, None
    if cfp:
        paths = cfp.glob("Data/Images/**/profile/01.jpg")
        paths_to_score = (path for path in paths if int(path.parts[-3]) <= _CFP_PERSON_COUNT)
        faces = list(crop_detected_faces(model, paths_to_score))
        points = [
            window.to_crop(
                np.loadtxt(
                    cfp / "Data/Fiducials" / path.parts[-3] / "profile/01.txt", delimiter=","
                ),
                model.image_size,
            )
            for path, _, window in faces
        ]
        landmarks = torch.from_numpy(np.stack(points))
        faces_right = landmarks[:, _CFP_NOSE_TIP, 0] > landmarks[:, _CFP_EAR, 0]
        samples["CFP"] = [crop for _, crop, _ in faces], faces_right, landmarks
    columns = "The far eye has no pixels, %", "And the other features are in place, %"
    print_header("Profiles", "Data", "Faces", "Masks", *columns)
    for name, (crops, *truth) in samples.items():
        batch = torch.stack(crops)
        for method, parts in {
            "Traced": model.segment(batch),
            "Control: the capsules alone": segment_with_capsules(model, batch),
        }.items():
            rates = 100 * check_profiles(parts, *truth).float().mean(0)
            print_row(name, len(crops), method, *rates.tolist())


def predict_with_ridge(features: Tensor, landmarks: Tensor, queries: Tensor) -> Tensor:
    """A `probes.Probe`, whose ridge is chosen by leave-one-out on its own training faces."""
    pipeline = make_pipeline(SimpleImputer(), RidgeCV(np.logspace(0, 5, 11)))
    pipeline.fit(features.flatten(1).double().numpy(), landmarks.flatten(1).numpy())
    predictions = pipeline.predict(queries.flatten(1).double().numpy())
    return torch.from_numpy(predictions).float().view(len(queries), -1, 2)


@torch.no_grad()
def compute_soft_subpart_maps(student: Student, crops: Tensor) -> Tensor:
    """Returns the [N, 152, S / 2, S / 2] probability of each dense subpart."""
    features = student(crops)
    logits = student.part_head(features)
    _, eye, nose, mouth, skin = logits[:, :CLASS_COUNT].softmax(1).split(1, 1)
    right_eye = eye * logits[:, CLASS_COUNT:].sigmoid()
    cluster_logits = student.cluster_head(features.movedim(1, 3)).movedim(3, 1)
    clusters = [x.softmax(1) for x in cluster_logits.split(CLUSTER_COUNTS, 1)]
    parts = (eye - right_eye, EYE), (right_eye, EYE), (nose, NOSE), (mouth, MOUTH), (skin, SKIN)
    return torch.cat([part * clusters[class_index] for part, class_index in parts], 1)


def locate_subparts(model: Model, crops: Tensor) -> dict[str, Tensor]:
    """Returns [N, n, 2] positions in pixels, by their kind; NaN for an empty dense subpart."""
    student, parts, hierarchy = model.network.student, model.segment(crops), model.parse(crops)
    size, hard = model.image_size, []
    pixels = functional.pad(affine.to_pixels(compute_pixel_centres(size), size), (0, 1), value=1)
    for crop, labels in zip(crops, parts.labels, strict=True):
        subpart_labels = student.label_subparts(crop, labels).flatten().long()
        sums = torch.zeros(1 + _DENSE_SUBPART_COUNT, 3).index_add_(0, subpart_labels, pixels)
        hard.append(sums[1:, :2] / sums[1:, 2:])
    maps = functional.normalize(compute_soft_subpart_maps(student, crops).flatten(2), 1, 2, 1e-30)
    return {
        "points": parts.points,
        "capsules": hierarchy.positions,
        "hard": torch.stack(hard),
        "soft": affine.to_pixels(maps @ compute_pixel_centres(size // 2), size),
    }


def print_probe_errors(model: Model, mtfl: Path) -> None:
    """Prints the landmark error on AFLW's crops, by ridge regressions that are cross-validated."""
    labels = load_test_split(model, "mtfl", mtfl)
    labels["is_scored"] = torch.ones(len(labels["image"]), dtype=torch.bool)
    batches = [locate_subparts(model, crops) for crops in labels["image"].split(32)]
    points, capsules, hard, soft = (torch.cat([b[kind] for b in batches]) for kind in batches[0])
    # Relative to the face, so that an empty subpart's mean is a position on that face.
    centre = capsules.mean(1, keepdim=True)
    print_header(
        f"Ridge probes on {len(points):,} AFLW crops", "Input", "NME, % of the eye distance"
    )
    for name, features in {
        "Control: mean shape": torch.zeros_like(centre),
        "The points": points,
        "The capsules' subparts": capsules,
        "Those and the dense subparts' masks": torch.cat([capsules, hard - centre], 1),
        "Those and the dense subparts' soft maps": torch.cat([capsules, soft - centre], 1),
    }.items():
        print_row(
            name, probes.compute_landmark_error(predict_with_ridge, features, labels, 5, True)
        )
