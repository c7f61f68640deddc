"""Computes the training foreground of crops that have no mask, once, as a column of the cache."""

import logging
import shutil

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from faceparts.data.preprocessing.cache import Columns, CropCache
from faceparts.detection import crop_scoring, foreground

_MAX_BATCH_SIZE, _MAX_BATCH_PIXELS = 128, 2**22
_PRIOR_SAMPLE_SIZE = 256
_MIN_PRIOR, _MAX_PRIOR = 0.05, 0.95

log = logging.getLogger(__name__)


def is_incomplete(cache: CropCache) -> bool:
    """Returns whether some crops have no mask and the column does not yet cover every row."""
    if cache.open_foreground_store().row_count == cache.row_count:
        return False
    return not _get_flags(cache.load_columns(), "has_mask").all()


@torch.autocast("cpu", enabled=False)
def fill(cache: CropCache, is_face_dataset: bool) -> None:
    """Appends the missing rows of the column. The caller must hold the cache's lock.

    A row's foreground is its mask if it has one, the foreground network's output if it shows a
    face, and otherwise the whole crop.

    Args:
        cache: A cache whose crops are complete.
        is_face_dataset: Whether every image is known to show a face. If not, a row shows a face if
            the detector framed its crop, or confirms one in the crop.
    """
    columns, store = cache.load_columns(), cache.open_foreground_store()
    for directory in cache.directory.glob("foreground-*"):  # computed with other weights
        if directory != store.directory:
            shutil.rmtree(directory)
    images, has_mask = columns["image"], _get_flags(columns, "has_mask")
    is_known_face = _get_flags(columns, "face_detected") | is_face_dataset
    batch_size = min(_MAX_BATCH_SIZE, _MAX_BATCH_PIXELS // images.shape[-1] ** 2)
    # Bayes' rule for a score that assumes equal priors: among faces, a low score is likely to be an
    # occluded face, and among other subjects, a high score is likely to be a false positive.
    min_score = 1 - _estimate_face_prior(
        images, np.flatnonzero(~has_mask), is_known_face, batch_size
    )
    progress = tqdm(
        desc="Estimating foregrounds", total=len(images), initial=store.row_count, unit="img"
    )
    with progress:
        for start in range(store.row_count, len(images), batch_size):
            rows = np.arange(start, min(start + batch_size, len(images)))
            batch = _load_batch(images, rows)
            is_face = _score_faces(batch, is_known_face[rows] | has_mask[rows]) > min_score
            masks = foreground.segment_faces(batch, is_face).numpy()
            if has_mask[rows].any():
                masks[has_mask[rows]] = columns["mask"][rows[has_mask[rows]]]
            store.append(len(rows), {"foreground": masks, "whole_crop": (~is_face).numpy()}, {})
            progress.update(len(rows))


def log_whole_crop_count(cache: CropCache) -> None:
    """Logs how many crops are all foreground because they have neither a mask nor a face."""
    if count := int(_get_flags(cache.open_foreground_store().load_columns(), "whole_crop").sum()):
        log.info(
            "%s of %s crops have no mask and show no face, so their foreground is the whole crop.",
            f"{count:,}",
            f"{cache.row_count:,}",
        )


def _get_flags(columns: Columns, name: str) -> np.ndarray:
    """Returns a boolean column, which is all false if it is absent."""
    return columns.get(name, np.zeros(len(columns.get("record", ())), bool))


def _load_batch(images: np.ndarray, rows: np.ndarray) -> Tensor:
    return torch.from_numpy(images[rows]).float() / 255


def _score_faces(images: Tensor, is_known_face: np.ndarray) -> Tensor:
    """Returns [B] face scores: 1 for a known face, and the detector's score for the others."""
    scores, is_unknown = images.new_ones(len(images)), torch.from_numpy(~is_known_face)
    if is_unknown.any():
        scores[is_unknown] = crop_scoring.score_crops(images[is_unknown])
    return scores


def _estimate_face_prior(
    images: np.ndarray, rows: np.ndarray, is_known_face: np.ndarray, batch_size: int
) -> float:
    """Estimates the fraction of `rows` that show a face, from a fixed sample."""
    sample = np.random.default_rng(0).permutation(rows)[:_PRIOR_SAMPLE_SIZE]
    face_count = 0
    for start in range(0, len(sample), batch_size):
        batch_rows = sample[start : start + batch_size]
        scores = _score_faces(_load_batch(images, batch_rows), is_known_face[batch_rows])
        face_count += int((scores > foreground.MIN_FACE_SCORE).sum())
    return min(max(face_count / len(sample), _MIN_PRIOR), _MAX_PRIOR)
