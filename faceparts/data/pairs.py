"""The DataModule of view pairs, for the Multi-View Perceptron and its baselines."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from faceparts.data.batches import RandomBatchLoader, SequentialBatchLoader
from faceparts.data.crops import FaceCropDataset
from faceparts.data.datamodule import SCORING_BATCH_SIZE, CropsDataModule, subsample_indices
from faceparts.data.records import NEUTRAL_LIGHT, Record
from faceparts.errors import UserError, require_range, require_ranges
from faceparts.geometry import VIEW_STEP, round_to_view
from faceparts.nn import augment
from faceparts.types import Faces, Pairs

_MAX_VALIDATION_PAIRS = 512


def _sample_one_from_each(candidates: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    indices = rng.integers([len(rows) for rows in candidates])
    return np.array([rows[index] for rows, index in zip(candidates, indices, strict=True)])


def _parse_held_out_yaws(value: Any) -> list[float]:
    """Converts an iterable of numbers to a list of floats, which a checkpoint can store."""
    items = value.tolist() if isinstance(value, np.ndarray | Tensor) else value
    if isinstance(items, Iterable) and not isinstance(items, str | bytes):
        yaws = [item.item() if isinstance(item, Tensor) else item for item in items]
        if all(isinstance(yaw, Real) and not isinstance(yaw, bool) for yaw in yaws):
            return [float(yaw) for yaw in yaws]
    raise UserError(
        f"--data.held_out_yaws is {value!r}, but must be a list of degrees, such as [15, 45]."
    )


@dataclass(eq=False, kw_only=True)
class PairsDataModule(CropsDataModule):
    """Pairs of views of one person. The defaults match configs/mvp.yaml.

    Args:
        colour: Whether the crops are RGB instead of greyscale.
        in_twos: Whether each person in a training batch appears twice, in two different views.
        recolour: Strength of the exposure and colour jitter of training inputs.
        widest_yaw: Images with a larger absolute yaw, in degrees, are excluded.
        lights: all, or neutral to use only the neutral light.
        held_out_yaws: Absolute yaws, in degrees, that are excluded from training. A multiple of
            15 excludes every image whose yaw rounds to it.
    """

    task = "views"

    image_size: int = 32
    batch_size: int = 128
    steps_per_epoch: int = 250
    mirror: bool = True
    rotation: float = 2.0
    zoom: float = 0.02
    shift: float = 0.015
    probe_images: int = 50_000
    colour: bool = False
    in_twos: bool = False
    recolour: float = 0.0
    widest_yaw: float = 90.0
    lights: Literal["all", "neutral"] = "all"
    held_out_yaws: list[float] | None = None

    def __post_init__(self) -> None:
        if self.held_out_yaws is not None:
            self.held_out_yaws = _parse_held_out_yaws(self.held_out_yaws)
        super().__post_init__()
        require_ranges("data", self, recolour=(0, 2), widest_yaw=(0, 180))
        for yaw in self.held_out_yaws or []:
            require_range("An item of --data.held_out_yaws", yaw, -180, 180)

    def _require_labels(self, records: list[Record]) -> None:
        for column in ("identity", "yaw"):
            if files := [record.file for record in records if getattr(record, column) is None]:
                raise UserError(
                    f"This method needs each image's {column}, but {len(files):,} of "
                    f"{len(records):,} lack it, such as {files[0]}. Use --data.dataset folder "
                    "with the columns identity and yaw in labels.csv."
                )

    @cached_property
    def _is_neutral(self) -> np.ndarray:
        """[N] whether a row is under the neutral light, or its person has no such row."""
        is_labelled = np.array([record.light == NEUTRAL_LIGHT for record in self.crops.records])
        return is_labelled | ~np.isin(self.crops.person, self.crops.person[is_labelled])

    def _select_rows(self, split: str, for_training: bool) -> np.ndarray:
        """Filters a split by `widest_yaw` and `lights`, and for training by `held_out_yaws`."""
        rows = self._get_split_rows(split)
        is_selected = np.abs(self.crops.yaw[rows]) <= self.widest_yaw
        is_selected &= self._is_neutral[rows] | (self.lights == "all")
        if for_training:
            is_selected &= ~self._match_held_out_yaws(rows).any(1)
        if not is_selected.any():
            raise UserError(
                f"--data.widest_yaw {self.widest_yaw:g}, --data.lights {self.lights} and "
                f"--data.held_out_yaws {self.held_out_yaws} exclude every image of the {split} split."
            )
        return rows[is_selected]

    def _match_held_out_yaws(self, rows: np.ndarray) -> np.ndarray:
        """Returns [len(rows), len(held_out_yaws)] booleans. Yaws are rounded as in the scores."""
        yaws = torch.from_numpy(self.crops.yaw[rows]).abs()[:, None]
        held_out = torch.tensor(self.held_out_yaws or []).abs()
        return ((yaws == held_out) | (round_to_view(yaws) == held_out)).numpy()

    def _require_held_out_images(self) -> None:
        """Rejects a held-out yaw that would have no effect on training or on the scores."""
        rows = np.flatnonzero(np.abs(self.crops.yaw) <= self.widest_yaw)
        counts = self._match_held_out_yaws(rows).sum(0)
        for yaw, count in zip(self.held_out_yaws or [], counts, strict=True):
            if not count:
                raise UserError(
                    f"--data.held_out_yaws has {yaw:g}, but no image within --data.widest_yaw "
                    f"{self.widest_yaw:g} is in that view."
                )

    def _group_target_rows(self, rows: np.ndarray) -> dict[int, np.ndarray]:
        """Maps each person to their neutral `rows` (all, if none is), the most frontal first."""
        rows_by_person: dict[int, list[int]] = {}
        for row in rows[np.lexsort((np.abs(self.crops.yaw[rows]), ~self._is_neutral[rows]))]:
            targets = rows_by_person.setdefault(int(self.crops.person[row]), [])
            if self._is_neutral[row] or not targets or not self._is_neutral[targets[0]]:
                targets.append(row)
        return {person: np.array(targets) for person, targets in sorted(rows_by_person.items())}

    def count_training_people(self) -> int:
        """Counts the identities in the training pairs."""
        return len(np.unique(self.crops.person[self._select_rows("train", for_training=True)]))

    def get_training_yaws(self) -> list[float]:
        """Returns the sorted yaws of the training targets, in degrees, including mirrored ones."""
        rows_by_person = self._group_target_rows(self._select_rows("train", for_training=True))
        yaws = set(self.crops.yaw[np.concatenate(list(rows_by_person.values()))].tolist())
        return sorted(yaws | {-yaw for yaw in yaws} if self.mirror else yaws)

    def _build_pair_sampler(
        self, crops: FaceCropDataset, rows: np.ndarray
    ) -> Callable[[np.ndarray, np.random.Generator], Pairs]:
        """Returns a function that pairs input rows with random targets from `rows`."""
        rows_by_person = self._group_target_rows(rows)
        class_indices = {person: index for index, person in enumerate(rows_by_person)}

        def sample_pairs(input_rows: np.ndarray, rng: np.random.Generator) -> Pairs:
            people = crops.person[input_rows].tolist()
            candidates = [rows_by_person[person] for person in people]
            target_rows = _sample_one_from_each(candidates, rng)
            source_rows = _sample_one_from_each(candidates, rng)
            return Pairs(
                image=crops.image_store.load_images(input_rows),
                yaw=torch.from_numpy(crops.yaw[input_rows]),
                person=torch.tensor([class_indices[person] for person in people]),
                target=crops.image_store.load_images(target_rows),
                target_yaw=torch.from_numpy(crops.yaw[target_rows]),
                source=crops.image_store.load_images(source_rows),
                source_yaw=torch.from_numpy(crops.yaw[source_rows]),
                frontal=crops.image_store.load_images(np.array([rows[0] for rows in candidates])),
            )

        return sample_pairs

    def train_dataloader(self) -> RandomBatchLoader[Pairs]:
        self._require_held_out_images()
        rows = self._select_rows("train", for_training=True)
        sample_pairs = self._build_pair_sampler(self._training_crops, rows)
        if not self.in_twos:
            return self._build_random_loader(rows, sample_pairs)
        other_views = self._find_other_views(rows)

        def sample_two_per_person(input_rows: np.ndarray, rng: np.random.Generator) -> Pairs:
            even_rows = input_rows[::2][: len(input_rows) // 2]
            input_rows[1::2] = _sample_one_from_each([other_views[row] for row in even_rows], rng)
            return sample_pairs(input_rows, rng)

        return self._build_random_loader(rows, sample_two_per_person)

    def _find_other_views(self, rows: np.ndarray) -> dict[int, np.ndarray]:
        """Maps each row to its person's rows with another absolute yaw (all, if there is none)."""
        views = round_to_view(torch.from_numpy(self.crops.yaw)).abs().numpy()
        rows = rows[np.argsort(self.crops.person[rows], kind="stable")]
        other_views: dict[int, np.ndarray] = {}
        for person_rows in np.split(rows, np.flatnonzero(np.diff(self.crops.person[rows])) + 1):
            for view in np.unique(views[person_rows]):
                is_in_view = views[person_rows] == view
                candidates = person_rows if is_in_view.all() else person_rows[~is_in_view]
                other_views |= dict.fromkeys(person_rows[is_in_view], candidates)
        return other_views

    def val_dataloader(self) -> SequentialBatchLoader[Pairs]:
        rows = self._select_rows("val", for_training=True)
        sample_pairs = self._build_pair_sampler(self.crops, rows)
        return SequentialBatchLoader(
            subsample_indices(rows, _MAX_VALIDATION_PAIRS),
            SCORING_BATCH_SIZE,
            lambda input_rows: sample_pairs(input_rows, np.random.default_rng(input_rows)),
        )

    @cached_property
    def verification_pair_rows(self) -> dict[str, dict[str, Tensor]]:
        """The verification pairs as [N, 2] rows, by metric and split. -1 is a file with no crop."""
        rows = {record.file: row for row, record in enumerate(self.crops.records)}
        return {
            metric: {
                split: torch.tensor([[rows.get(file, -1) for file in pair] for pair in pairs])
                for split, pairs in pairs_by_split.items()
            }
            for metric, pairs_by_split in self.crops.pairs.items()
        }

    def test_dataloader(self) -> list[SequentialBatchLoader[Faces]]:
        """Returns two loaders: the faces that the probes are fitted on, and the faces to score."""
        probe_rows = subsample_indices(
            self._select_rows("train", for_training=True), self.probe_images
        )
        scored_rows = self._select_rows(self.score_on, for_training=False)
        if self.crops.pairs and self.score_on == "test":  # validation pairs set the thresholds
            probe_rows = np.concatenate([probe_rows, self._select_rows("val", for_training=False)])
        is_gallery = np.zeros(len(self.crops.split), bool)
        # The file name breaks ties between equally frontal images, so the table's order is irrelevant.
        rows_by_name = np.array(sorted(scored_rows, key=lambda row: self.crops.records[row].file))
        is_gallery[[rows[0] for rows in self._group_target_rows(rows_by_name).values()]] = True
        is_non_frontal = np.abs(self.crops.yaw[scored_rows]) >= VIEW_STEP / 2
        if self.lights == "neutral" and is_non_frontal.any():
            # Table 1's probes differ from the gallery in view, which excludes other frontal images.
            scored_rows = scored_rows[is_non_frontal | is_gallery[scored_rows]]

        def fetch_faces(rows: np.ndarray) -> Faces:
            batch = self.crops.get_scoring_batch(rows)
            if self.crops.pairs:  # the pixels of profiles are comparable only in one orientation
                faces_left = (batch["yaw"] < 0).view(-1, 1, 1, 1)
                batch["image"] = torch.where(faces_left, batch["image"].flip(-1), batch["image"])
                batch["yaw"] = batch["yaw"].abs()
            return batch | {
                "gallery": torch.from_numpy(is_gallery[rows]),
                "neutral": torch.from_numpy(self._is_neutral[rows]),
            }

        return [
            SequentialBatchLoader(rows, 4 * SCORING_BATCH_SIZE, fetch_faces)
            for rows in (probe_rows, scored_rows)
        ]

    def augment_batch(self, batch: Any) -> Any:
        """Mirrors whole pairs, then warps and recolours only the inputs, so targets stay aligned."""
        if self.mirror:
            flip = torch.rand_like(batch["yaw"]) < 0.5
            for name in batch.keys() & {"image", "target", "source", "frontal"}:
                batch[name] = torch.where(flip.view(-1, 1, 1, 1), batch[name].flip(-1), batch[name])
            for name in batch.keys() & {"yaw", "target_yaw", "source_yaw"}:
                batch[name] = torch.where(flip, -batch[name], batch[name])
        if self.rotation or self.zoom or self.shift:
            warps = augment.sample_warps(
                batch["image"], self.rotation, self.zoom, self.shift, False
            )
            batch["image"] = augment.warp(batch["image"], warps)
        if self.recolour:
            batch["image"] = augment.jitter_colour(batch["image"], self.recolour)
        return batch
