"""Selects the labelled faces of a data set, and crops them with their surroundings."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from faceparts.data import splits
from faceparts.data.crops import FaceCropDataset
from faceparts.data.datamodule import subsample_indices
from faceparts.data.preprocessing.cropper import Cropper
from faceparts.errors import UserError
from faceparts.geometry import Window
from faceparts.nn import affine
from faceparts.types import get_landmark_counts

CONTEXT_SCALE = 2  # an example's side over that of the standard crop
_WIDE_CROP_SCALE = 1.5  # which contains most hair
_EXAMPLE_SIZE = 384  # pixels: finer than a crop, so that resampling it adds no blur
_MAX_EXAMPLE_COUNT = 500  # about as many as fine-tuning draws twice
_MIN_COVERAGE = 0.9  # of each class's pixels

log = logging.getLogger(__name__)


@dataclass
class Examples:
    """N labelled faces, each in a square that is `CONTEXT_SCALE` times as wide as its crop.

    Attributes:
        images: [N, 3, R, R] uint8.
        labels: [N, R, R] uint8 class indices, 0 for the background; or [N, L, 2] landmarks in the
            standard crop's frame, from -1 to 1, and NaN if hidden.
        is_present: [N, M or L] whether each example shows each class or landmark.
    """

    images: Tensor
    labels: Tensor
    is_present: Tensor

    def sample_indices(self, count: int) -> Tensor:
        """Samples examples so that a class or landmark that few of them show is still trained on."""
        weights = (self.is_present / self.is_present.sum(0).clamp(min=1)).sum(1)
        return torch.multinomial(weights, count, replacement=True)


def select_rows(crops: FaceCropDataset) -> tuple[np.ndarray, np.ndarray]:
    """Returns the row indices that have a part mask, and those that have landmarks.

    Only a split that the data themselves name is held out.
    """
    held_out = {record.split for record in crops.listing.records} - {"train"}
    rows = crops.get_row_indices(*(split for split in splits.SPLITS if split not in held_out))
    _report_skipped_photos(crops)
    mask_rows, landmark_rows = rows[crops.has_part_mask[rows]], rows[crops.has_landmarks[rows]]
    if not len(mask_rows) and not len(landmark_rows):
        if crops.has_part_mask.any() or crops.has_landmarks.any():
            raise UserError("Every labelled photo is in the val or test split. Put one in train.")
        raise UserError(
            f"No usable photo in {crops.listing.root} has a label. `adapt` needs a labels.csv with "
            "the columns file and part_mask, or file, x0, y0 and so on. See docs/adapt.md."
        )
    return (
        subsample_indices(mask_rows, _MAX_EXAMPLE_COUNT),
        subsample_indices(landmark_rows, _MAX_EXAMPLE_COUNT),
    )


def _report_skipped_photos(crops: FaceCropDataset) -> None:
    reasons = {
        record.file: crops.skipped_files[record.file]
        for record in crops.listing.records
        if record.file in crops.skipped_files and (record.part_mask or record.landmarks is not None)
    }
    if reasons:
        log.warning(
            "Labelled photos that are skipped: %d, such as %s (%s). If a face was not detected, "
            "give its box in labels.csv.",
            len(reasons),
            *next(iter(reasons.items())),
        )


def _crop_with_context(crops: FaceCropDataset, rows: np.ndarray, *columns: str) -> list[np.ndarray]:
    """Returns these columns of `Cropper.build_row`, for the enlarged windows of `rows`."""
    records = [
        replace(crops.records[row], window=Window(*crops.columns["window"][row, :4]), jitter=None)
        for row in rows
    ]
    listing = replace(crops.listing, records=records)
    cropper = Cropper(listing, _EXAMPLE_SIZE, 3, "auto", CONTEXT_SCALE)
    cropped_rows = [cropper.build_row(index) for index in range(len(rows))]
    return [np.stack([row[column] for row in cropped_rows]) for column in columns]


def load_class_examples(crops: FaceCropDataset, rows: np.ndarray) -> tuple[Examples, list[int]]:
    """Returns the examples of `rows`, and the class number of each class index from 1."""
    images, indices = _crop_with_context(crops, rows, "image", "part_indices")
    numbers = crops.class_numbering.convert_to_numbers(rows, indices).astype(np.uint8)
    is_present = np.stack([np.bincount(x.ravel(), minlength=256) > 0 for x in numbers])
    class_values = np.flatnonzero(is_present[:, 1:].any(0)) + 1
    labels = np.searchsorted(class_values, numbers, side="right").astype(np.uint8)
    examples = Examples(*map(torch.from_numpy, (images, labels, is_present[:, class_values])))
    return examples, class_values.tolist()


def load_landmark_examples(crops: FaceCropDataset, rows: np.ndarray) -> Examples:
    """Returns the examples of `rows`, with the largest landmark set that any of them has."""
    sets = [
        crops.columns[f"landmarks_{n}"][rows] for n in sorted(get_landmark_counts(crops.columns))
    ]
    landmarks = next(points for points in reversed(sets) if np.isfinite(points).any())
    is_labelled = np.isfinite(landmarks).any((1, 2))  # sets of 5 and 68 may be mixed
    (images,) = _crop_with_context(crops, rows[is_labelled], "image")
    crop_size = crops.columns["image"].shape[-1]
    positions = affine.from_pixels(torch.from_numpy(landmarks[is_labelled]), crop_size)
    return Examples(torch.from_numpy(images), positions, positions.isfinite().all(2))


def compute_class_coverage(labels: Tensor, crop_scale: float) -> np.ndarray:
    """Returns the [M] fraction of each class's pixels that a crop of `crop_scale` contains.

    If a class reaches the standard crop, its regions that do not are taken for another person's.
    """

    def get_region(scale: float) -> tuple[slice, slice]:
        margin = round(labels.shape[-1] * (1 - scale / CONTEXT_SCALE) / 2)
        return (slice(margin, labels.shape[-1] - margin),) * 2

    inside_counts, total_counts = np.zeros((2, int(labels.max())))
    for label_map in labels.numpy():
        for label in np.unique(label_map[label_map > 0]):
            components = ndimage.label(mask := label_map == label)[0]
            central_components = components[get_region(1)][mask[get_region(1)]]
            if len(central_components):
                mask = np.isin(components, np.unique(central_components))
            inside_counts[label - 1] += mask[get_region(crop_scale)].sum()
            total_counts[label - 1] += mask.sum()
    coverage: np.ndarray = inside_counts / total_counts
    return coverage


def choose_crop_scale(labels: Tensor) -> float:
    """Returns 1 if the standard crop contains nearly all of every class, and else a wider scale."""
    return 1.0 if compute_class_coverage(labels, 1).min() >= _MIN_COVERAGE else _WIDE_CROP_SCALE


def report_cut_classes(labels: Tensor, crop_scale: float, class_names: list[str]) -> None:
    """Warns of each class that extends beyond the crop, where nothing can be predicted."""
    for name, coverage in zip(class_names, compute_class_coverage(labels, crop_scale), strict=True):
        if coverage < _MIN_COVERAGE:
            log.warning(
                "At least %.0f%% of class %s is outside the crop, and will not be predicted. "
                "--data.crop_scale is %g, and can be up to %d.",
                100 * (1 - coverage),
                name,
                crop_scale,
                CONTEXT_SCALE,
            )
