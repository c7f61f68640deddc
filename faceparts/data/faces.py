"""The DataModule of single faces, for the methods that discover parts."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from faceparts.data.batches import RandomBatchLoader, SequentialBatchLoader
from faceparts.data.datamodule import SCORING_BATCH_SIZE, CropsDataModule, subsample_indices
from faceparts.data.rendered import portraits
from faceparts.nn import augment
from faceparts.types import Faces, RenderedHeads

_MAX_VALIDATION_IMAGES = 256
_MEAN_FOREGROUND_SAMPLE_SIZE = 2048


@dataclass(eq=False, kw_only=True)
class FacesDataModule(CropsDataModule):
    """Single faces, for the methods that discover parts. The defaults match configs/hpcapsule.yaml.

    Its loaders yield `Faces` batches with uint8 images, which are converted to floats in [0, 1] once
    they are on the device.
    """

    task = "parts"

    image_size: int = 64
    batch_size: int = 64
    steps_per_epoch: int = 125
    mirror: bool = True
    rotation: float = 12.0
    zoom: float = 0.12
    shift: float = 0.06

    def train_dataloader(self) -> RandomBatchLoader[Faces]:
        crops = self._training_crops
        return self._build_random_loader(
            self._get_split_rows("train"), lambda rows, _: crops.get_training_batch(rows)
        )

    def val_dataloader(self) -> SequentialBatchLoader[Faces]:
        # Not sharded, so that all ranks compute the same validation losses and act on them alike.
        # It uses the training batch size, on which Eq. 6 depends.
        rows = subsample_indices(self._get_split_rows("val"), _MAX_VALIDATION_IMAGES)
        return SequentialBatchLoader(rows, self.batch_size, self.crops.get_training_batch)

    def build_training_sample_loader(self, image_count: int) -> SequentialBatchLoader[Faces]:
        """Returns a loader of a fixed sample of at most `image_count` unaugmented training faces."""
        rows = subsample_indices(self._get_split_rows("train"), image_count)
        return SequentialBatchLoader(rows, SCORING_BATCH_SIZE, self.crops.get_training_batch)

    def load_images(self, split: str, max_count: int) -> Tensor:
        """Returns a fixed random sample of a split's crops, as [N, 3, S, S] uint8 with no labels."""
        rows = subsample_indices(self.crops.get_row_indices(split), max_count)
        return self.crops.image_store.load_images(rows)

    def render_heads(self, count: int) -> RenderedHeads:
        """Returns `count` rendered people who are in no data set, at yaws of up to 95 degrees."""
        return portraits.render_heads(count, self.image_size)

    def test_dataloader(self) -> list[SequentialBatchLoader[Faces]]:
        """Returns two loaders: the faces that the probes are fitted on, and the faces to score."""
        crops, scored_rows = self.crops, self._get_split_rows(self.score_on)
        fits_on_all = crops.whole_probe and self.probe_images == CropsDataModule.probe_images
        max_count = len(crops.split) if fits_on_all else self.probe_images
        probe_rows = self._select_probe_rows(max_count)
        mask_rows = subsample_indices(self.get_part_mask_rows("train"), max_count)
        probe_rows = np.concatenate([probe_rows, mask_rows[~np.isin(mask_rows, probe_rows)]])
        if crops.is_jittered_copy.any():
            scored_rows = self._select_labelled_rows(self.score_on)
        return self._build_scoring_loaders(probe_rows, scored_rows)

    def build_labelled_validation_loaders(self) -> list[SequentialBatchLoader[Faces]]:
        """Returns small loaders like `test_dataloader`'s, for the validation split.

        They are separate from `val_dataloader`, so that no landmark reaches a loss.
        """
        scored_rows = subsample_indices(
            self._select_labelled_rows("val"), 2 * _MAX_VALIDATION_IMAGES
        )
        probe_rows = self._select_probe_rows(_MAX_VALIDATION_IMAGES if len(scored_rows) else 0)
        return self._build_scoring_loaders(probe_rows, scored_rows)

    @property
    def part_classes(self) -> dict[int, str]:
        """The name of each class number in the batches' `part_mask`, without the background (0)."""
        return self.crops.part_classes

    def get_part_mask_rows(self, *split_names: str) -> np.ndarray:
        """Returns the rows of these splits that have a part mask, for `crops.get_scoring_batch`."""
        rows = self.crops.get_row_indices(*split_names)
        return rows[self.crops.has_part_mask[rows]]

    def _build_scoring_loaders(self, *row_sets: np.ndarray) -> list[SequentialBatchLoader[Faces]]:
        fetch = self.crops.get_scoring_batch
        return [SequentialBatchLoader(rows, SCORING_BATCH_SIZE, fetch) for rows in row_sets]

    def _select_labelled_rows(self, split: str) -> np.ndarray:
        """Returns the rows with landmarks: only the jittered copies, if the data set has any."""
        crops = self.crops
        is_labelled = crops.has_landmarks & (crops.is_jittered_copy == crops.is_jittered_copy.any())
        return np.flatnonzero(is_labelled & (crops.split == split))

    def _select_probe_rows(self, max_count: int) -> np.ndarray:
        rows = self._select_labelled_rows("train")
        return subsample_indices(rows, 0 if self.crops.probe_within_split else max_count)

    @property
    def cross_validated(self) -> bool:
        """Whether the probes are cross-validated on the scored faces."""
        return bool(self.crops.is_jittered_copy.any()) or self.crops.probe_within_split

    def compute_mean_foreground(self) -> Tensor:
        """Returns the [H, W] mean foreground of the training crops, in [0, 1]."""
        rows = self.crops.get_row_indices("train")
        rows = rows if len(rows) else self._get_split_rows(self.score_on)
        rows = subsample_indices(rows, _MEAN_FOREGROUND_SAMPLE_SIZE)
        return self.crops.image_store.load_foregrounds(rows).sum(0) / (255 * len(rows))

    def augment_batch(self, batch: Faces) -> Faces:
        """Applies one random affine warp to each float image and its foreground."""
        if not (self.mirror or self.rotation or self.zoom or self.shift):
            return batch
        stacked = torch.cat([batch["image"], batch["foreground"][:, None]], 1)
        warps = augment.sample_warps(stacked, self.rotation, self.zoom, self.shift, self.mirror)
        stacked = augment.warp(stacked, warps)
        return batch | {"image": stacked[:, :-1], "foreground": stacked[:, -1]}
