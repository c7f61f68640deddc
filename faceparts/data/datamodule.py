"""The base of both DataModules: their settings, and the steps from a root to split crops."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from lightning import LightningDataModule
from torch import Tensor

from faceparts.data import provenance, readers
from faceparts.data.batches import Batch, RandomBatchLoader
from faceparts.data.crops import FaceCropDataset
from faceparts.data.preprocessing.cache import CropCache
from faceparts.data.preprocessing.cropper import Cropper
from faceparts.data.preprocessing.prepare import prepare_cache
from faceparts.data.provenance import TrainingSet
from faceparts.data.readers import own
from faceparts.data.readers.folder.directories import parse_layout
from faceparts.data.readers.folder.stored import enumerate_listings
from faceparts.data.readers.layout import Selection
from faceparts.data.records import Listing, Record
from faceparts.data.stored_splits import find_stored_split
from faceparts.detection.framing import CropMode
from faceparts.errors import (
    UserError,
    require_choice,
    require_declared_types,
    require_image_size,
    require_ranges,
)
from faceparts.io import checkpoints
from faceparts.io.plugins import is_import_path
from faceparts.migrations.folder_layouts import StoredSplit, parse_stored_layout
from faceparts.paths import get_cache_directory
from faceparts.types import convert_to_floats, get_channel_count

SCORING_BATCH_SIZE = 128
_MAX_BATCH_PIXELS = 2**27  # 512 images of 512 px, whose step takes tens of gigabytes

log = logging.getLogger(__name__)


@dataclass(eq=False, kw_only=True)
class CropsDataModule(LightningDataModule):
    """Face crops from any data set.

    Args:
        dataset: rendered, folder, another that docs/data.md lists, or your own mine.read.
        root: The data set's directory.
        subset: Which part of it; docs/data.md lists each set's.
        layout: For folder, the role of each directory level: person, group or any. Examples:
            person, any/person. By default each top directory stays in one split.
        crop: auto takes the data's boxes, else detects the face; none takes the whole image.
        crop_scale: Enlarges each crop's window about its centre, to include hair or the neck.
        image_size: A crop's side in pixels.
        batch_size: Images per step on each device.
        steps_per_epoch: Steps between validations and checkpoints, whatever the data's size.
        val_share: Fraction of the training people who are held out, unless the data name them.
        test_share: Fraction of the people who are tested, unless the data name them.
        score_on: The split that `test` scores. Tune on val.
        probe_images: At most this many training images fit the probes in `test`.
        people: How many people to render.
        neutral_light: Multi-PIE's neutral light.
        frame_step: Of BP4D's frames, keep one in this many.
        fold: Which of CFP's ten folds is tested.
        mirror: Whether to mirror half of the training images.
        rotation: Largest random rotation of a training image, in degrees.
        zoom: Largest random zoom, as a fraction of the side.
        shift: Largest random shift, as a fraction of the side.
    """

    task: ClassVar[Literal["parts", "views"]]
    logs_summary = True

    dataset: str = "rendered"
    root: str | None = None
    subset: str | None = None
    layout: str | None = None
    crop: CropMode = "auto"
    crop_scale: float = 1.0
    image_size: int
    batch_size: int
    steps_per_epoch: int
    val_share: float = 0.1
    test_share: float = 0.2
    score_on: Literal["test", "val"] = "test"
    probe_images: int = 3000
    people: int | None = None
    neutral_light: int = 7
    frame_step: int = 10
    fold: int = 1
    mirror: bool
    rotation: float
    zoom: float
    shift: float

    def __post_init__(self) -> None:
        super().__init__()
        self._uses_legacy_detector = False
        vars(self).update(checkpoints.convert_scalars(self.settings))
        for name, value in self.settings.items():
            if isinstance(value, np.ndarray | Tensor):
                setattr(self, name, value.tolist())
            elif isinstance(value, range):
                setattr(self, name, list(value))
        if isinstance(self.root, str | os.PathLike):
            self.root = os.path.abspath(os.path.expanduser(self.root))
        require_declared_types("data", self)
        if not is_import_path(self.dataset):
            choices = [*readers.DATASETS, "or a reader of your own, such as mine.read"]
            require_choice("--data.dataset", self.dataset, choices)
            readers.require_subset(self.dataset, self.subset)
        if self.layout is not None and not parse_stored_layout(self.layout):
            parse_layout(self.layout)
        require_image_size(self.image_size)
        require_ranges(
            "data",
            self,
            crop_scale=(1, 3),
            batch_size=(2, 4096),
            steps_per_epoch=(1, 10**7),
            val_share=(0.001, 0.9),
            test_share=(0, 1),
            people=(3, 20_000),
            neutral_light=(0, 19),
            frame_step=(1, 10_000),
            fold=(1, 10),
            rotation=(0, 180),
            zoom=(0, 1),
            shift=(0, 0.5),
            probe_images=(1, 200_000),
        )
        if (max_batch_size := _MAX_BATCH_PIXELS // self.image_size**2) < self.batch_size:
            raise UserError(
                f"--data.batch_size is {self.batch_size:,}, but at {self.image_size} px at most "
                f"{max_batch_size:,} images make a batch. Use --trainer.accumulate_grad_batches for more."
            )

    @cached_property
    def crops(self) -> FaceCropDataset:
        """The split crops, prepared at first use. Other processes wait on the cache's lock."""
        stored = parse_stored_layout(self.layout)
        crops = self._find_stored_split(stored) if stored else None
        if crops is None:
            reader = own if is_import_path(self.dataset) else readers
            listing = reader.read(self.dataset, self.root, self._selection)
            self._require_labels(listing.records)
            crops = FaceCropDataset(
                listing, self._prepare_cache(listing), self.val_share, self.test_share
            )
        if self.logs_summary:
            log.info("Data: %s. %s.", self.dataset, "; ".join(crops.format_summary()))
        return crops

    @property
    def _selection(self) -> Selection:
        layout = None if parse_stored_layout(self.layout) else self.layout
        return Selection(
            self.task,
            self.subset,
            self.people,
            self.neutral_light,
            self.frame_step,
            self.fold,
            layout,
        )

    def _prepare_cache(self, listing: Listing) -> CropCache:
        cropper = Cropper(
            listing,
            self.image_size,
            get_channel_count(self),
            self.crop,
            self.crop_scale,
            self._uses_legacy_detector,
        )
        return prepare_cache(cropper, get_cache_directory(), self.dataset, self._selection)

    def _find_stored_split(self, stored: StoredSplit) -> FaceCropDataset | None:
        """Returns the crops as an earlier release split them, or None if this is other data."""
        if self.dataset != "folder" or not os.path.isdir(self.root or ""):
            return None
        return find_stored_split(
            stored,
            enumerate_listings(Path(self.root or ""), use_directories=self.subset != "images"),
            self._require_labels,
            self._prepare_cache,
            partial(FaceCropDataset, val_share=self.val_share, test_share=self.test_share),
        )

    @cached_property
    def _training_crops(self) -> FaceCropDataset:
        return (
            self.crops.to_device(self.trainer.strategy.root_device) if self.trainer else self.crops
        )

    def _require_labels(self, records: list[Record]) -> None:
        """Raises UserError if a record lacks a label that the task needs, before any is cropped."""

    def prepare_data(self) -> None:
        _ = self.crops

    @property
    def settings(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, **settings: Any) -> Self:  # type: ignore[override]
        """Builds the data that a checkpoint was trained on. `settings` override stored ones."""
        stored = checkpoints.read_checkpoint(Path(checkpoint_path))[checkpoints.KEY]["data"]
        if not stored:
            raise UserError(f"{checkpoint_path} was trained on a loader, not on our DataModule.")
        if is_import_path(name := stored["dataset"]) and "dataset" not in settings:
            raise UserError(
                f"A checkpoint imports nothing. If you trust it, pass dataset={name!r}."
            )
        return cls(**stored | settings)

    def describe_provenance(self) -> dict[str, Any]:
        """Returns the entries in which a checkpoint records its training data."""
        rows = self.crops.get_row_indices("train")
        return {
            "data": {k: v for k, v in self.settings.items() if checkpoints.is_plain(v)},
            "split": self.crops.split_hash,
            "data_hash": self.crops.data_hash,
            "trained_on": [provenance.describe_training_set(self.crops, self.settings, rows)],
            "legacy_detector": self._uses_legacy_detector,
        }

    def require_unseen(self, trained_on: list[TrainingSet]) -> None:
        """Raises UserError if the scored split has a person or photo from any training set."""
        crops, rows = self.crops, self._get_split_rows(self.score_on)
        for trained in trained_on:
            overlap = rows[provenance.find_trained_rows(crops, self.settings, trained)[rows]]
            if len(overlap):
                count = f"{len(overlap)} of the images"
                if crops.identities_known:
                    count = f"{len(np.unique(crops.person[overlap]))} of the people"
                raise UserError(
                    f"The model trained on {count} in this {self.score_on} split, such as "
                    f"{crops.records[overlap[0]].file}. Score the data and the split that it was "
                    "trained with, or name each split in labels.csv."
                )

    def can_verify_unseen(self, trained_on: list[TrainingSet]) -> bool:
        """Returns whether `require_unseen` can detect an overlap with every training set.

        It cannot for a user's DataLoader, or for an exported checkpoint without photo digests.
        """
        return bool(trained_on) and all(
            provenance.can_detect_overlap(self.crops, self.settings, trained)
            for trained in trained_on
        )

    def restore_split(self, record: dict[str, Any]) -> bool:
        """Adopts the split of a checkpoint's record, if that checkpoint was trained on this data.

        Returns:
            Whether the photos, labels and splits now equal the checkpoint's. Format 1 recorded
            only the file names and splits.
        """
        if self._restore_layout(record):
            return True
        if self._uses_legacy_detector or not self._may_need_legacy_detector(record):
            return False
        current_crops, self._uses_legacy_detector = self.crops, True
        del self.crops
        vars(self).pop("_training_crops", None)
        with suppress(UserError):  # it detected no face at all
            if self._restore_layout(record):
                log.info("Using the earlier face detector, which cropped this run's data.")
                return True
        self.crops, self._uses_legacy_detector = current_crops, False
        return False

    def _may_need_legacy_detector(self, record: dict[str, Any]) -> bool:
        """Returns whether the earlier detector may have selected other faces from these photos."""
        return (
            record.get("legacy_detector", True)
            and "face_detected" in self.crops.columns
            and record["data"].get("dataset") == self.dataset
            and any(
                provenance.find_trained_rows(self.crops, self.settings, trained).any()
                for trained in record["trained_on"]
            )
        )

    def _restore_layout(self, record: dict[str, Any]) -> bool:
        """Does the work of `restore_split` for the detector that is in use."""
        layout = record["data"].get("layout")
        stored = parse_stored_layout(layout) if self.layout is None else None
        crops = self._find_stored_split(stored) if stored else None
        if crops is None or not provenance.is_same_data(crops, record):
            return provenance.is_same_data(self.crops, record)
        # Later checkpoints of the run store the layout, and so select the same split.
        self.layout, self.crops = layout, crops
        vars(self).pop("_training_crops", None)
        return True

    def _get_split_rows(self, split: str) -> np.ndarray:
        """Returns the row indices of `split`, which must not be empty."""
        rows = self.crops.get_row_indices(split)
        if not len(rows):
            hint = ""
            if self.dataset == "folder" and not self.crops.identities_known:
                hint = " Each directory stays in one split; --data.layout any splits by image."
            raise UserError(
                f"The {split} split of {self.dataset} is empty ({'; '.join(self.crops.format_summary())})."
                " Add people, change the split column or --data.test_share, or use "
                f"--data.score_on val.{hint}"
            )
        return rows

    def _build_random_loader(
        self, rows: np.ndarray, fetch: Callable[[np.ndarray, np.random.Generator], Batch]
    ) -> RandomBatchLoader[Batch]:
        trainer: Any = self.trainer
        return RandomBatchLoader(
            rows,
            self.batch_size,
            fetch,
            self.steps_per_epoch,
            seed=int(os.environ.get("PL_GLOBAL_SEED", 0)),
            epoch=lambda: trainer.current_epoch if trainer and not trainer.overfit_batches else 0,
            rank=trainer.global_rank if trainer else 0,
            ranks=trainer.world_size if trainer else 1,
        )

    as_floats = staticmethod(convert_to_floats)

    def predict_dataloader(self) -> Any:
        """Returns the loader of the faces that `test` scores."""
        return self.test_dataloader()[-1]

    def augment_batch(self, batch: Any) -> Any:
        """Returns the training batch with random augmentations, on its device."""
        raise NotImplementedError

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        batch = self.as_floats(batch)
        return self.augment_batch(batch) if self.trainer and self.trainer.training else batch


def subsample_indices(rows: np.ndarray, count: int) -> np.ndarray:
    """Returns a fixed random sample of up to `count` rows, shuffled so that any prefix is one too."""
    return np.random.default_rng(0).permutation(rows)[:count]
