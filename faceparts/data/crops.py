"""A prepared data set: cached crops with their labels and splits, read a batch at a time."""

import copy
import csv
import hashlib
import io
import json
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor

from faceparts import draw
from faceparts.data import splits
from faceparts.data.image_store import ImageStore
from faceparts.data.part_masks import ClassNumbering
from faceparts.data.preprocessing import copies, fingerprints
from faceparts.data.preprocessing.cache import CropCache
from faceparts.data.records import Listing
from faceparts.io.cells import escape_path_cell, escape_text_cell
from faceparts.io.files import write_atomically, write_text
from faceparts.types import Faces, get_landmark_counts

_HELD_OUT_COPY_REASON = "copies of a photo in a held-out split"


class FaceCropDataset:
    """The N cached crops of a data set. Each label is an array with one entry per row.

    Args:
        listing: The records that `cache` was prepared from.
        cache: Their crops. A record that gave no crop has no row.
        val_share: The fraction of the training people who are held out for validation.
        test_share: The fraction of the people who are tested.

    Attributes:
        records: The record of each row.
        identities_known: Whether the user or the data set stated who is in every image.
        people: The sorted keys by which the rows are split: identities, groups or files.
        person: [N] indices into `people`.
        split: [N] split names.
        copy: [N] whether the row is an additional jittered crop, used only for scoring.
        yaw: [N] in degrees, or NaN.
        split_hash: A hash of the files' names and splits, as checkpoints and results record it.
        part_classes: The name of each class number of the part masks, without the background.
        has_part_mask: [N] whether the row has a part mask.
    """

    def __init__(
        self, listing: Listing, cache: CropCache, val_share: float, test_share: float
    ) -> None:
        self.listing, self.directory = listing, cache.directory
        self.stretched, self.whole_probe = listing.stretched, listing.whole_probe
        self.probe_within_split = listing.probe_within_split
        self.pairs = listing.pairs
        self.columns = cache.load_columns()
        self.image_store = ImageStore(self.columns)
        self.records = [listing.records[index] for index in self.columns["record"]]
        self.skipped = +listing.skipped + cache.count_skip_reasons()
        self.skipped_files = cache.skipped
        self._fingerprints = cache.open_fingerprint_store().load_columns()
        self.identities_known = not listing.identities_inferred and all(
            record.identity is not None for record in self.records
        )

        self.people = sorted({splits.get_person(record) for record in self.records})
        index_by_person = {person: index for index, person in enumerate(self.people)}
        self.person = np.array(
            [index_by_person[splits.get_person(record)] for record in self.records]
        )
        self.split = splits.assign_row_splits(
            self.records, self._compute_photo_ids(cache), val_share, test_share
        )
        if excluded_count := int((self.split == splits.EXCLUDED).sum()):
            self.skipped[_HELD_OUT_COPY_REASON] = excluded_count
        self.is_jittered_copy = np.array([record.copy > 0 for record in self.records])
        self.yaw = np.array([np.nan if r.yaw is None else r.yaw for r in self.records], np.float32)
        pairs = (f"{r.file}:{split}" for r, split in zip(self.records, self.split, strict=True))
        text = "\n".join(sorted(pairs)).encode(errors="replace")
        self.split_hash = hashlib.sha256(text).hexdigest()[:12]

        self.part_classes: dict[int, str] = {}
        self.has_part_mask = np.zeros(len(self.records), bool)
        if "part_classes" in self.columns:
            self.class_numbering = numbering = ClassNumbering(
                self.columns["part_classes"],
                [record.part_mask for record in self.records],
                listing.part_mask_format.get_class_names(),
            )
            self.part_classes, self.has_part_mask = numbering.names, numbering.has_part_mask

    @cached_property
    def has_landmarks(self) -> np.ndarray:
        """[N] whether the row has a visible landmark."""
        has_landmarks = np.zeros(len(self.records), bool)
        for count in get_landmark_counts(self.columns):
            has_landmarks |= np.isfinite(self.columns[f"landmarks_{count}"]).any((1, 2))
        return has_landmarks

    def _compute_photo_ids(self, cache: CropCache) -> np.ndarray:
        """Returns [N] integers that are equal for copies of one face's photo."""
        if "thumbnail" not in self._fingerprints:
            return np.arange(len(self.records))
        return copies.split_groups_by_face(
            np.load(cache.duplicate_groups_path), self.records, self.columns["window"]
        )

    @cached_property
    def signatures(self) -> np.ndarray:
        """[N, 2] int64 perceptual hashes. Zeros where duplicates are not searched for."""
        if "thumbnail" not in self._fingerprints:
            return np.zeros((len(self.records), 2), np.int64)
        return copies.compute_signatures(self._fingerprints["thumbnail"])

    @cached_property
    def content_digests(self) -> np.ndarray:
        """[N] 63-bit digests of the photos' bytes. Each person in a group photo has their own."""
        if "content" not in self._fingerprints:
            return np.array([fingerprints.hash_render_arguments(record) for record in self.records])
        content = self._fingerprints["content"].copy()
        person_counts = Counter(file for file, _ in {(r.file, r.identity) for r in self.records})
        for row, record in enumerate(self.records):
            if person_counts[record.file] > 1 and record.box:
                content[row] = splits.hash_text(f"{content[row]}{[float(n) for n in record.box]}")
        return content

    @cached_property
    def data_hash(self) -> str:
        """A hash of the photos' and masks' bytes, the labels and the splits, but no name or path."""
        return self.compute_data_hash()

    def compute_data_hash(self, with_custom_landmarks: bool = True) -> str:
        """Computes `data_hash`, optionally without the landmark sets of other sizes than 5 and 68."""
        # A person is identified by the smallest of their photos' digests.
        people = np.full(len(self.people), np.iinfo(np.int64).max)
        np.minimum.at(people, self.person, self.content_digests)
        masks = self._fingerprints.get("mask", np.zeros_like(self.content_digests))
        columns = [
            column.tolist()
            for column in (self.content_digests, masks, people[self.person], self.split)
        ]
        digests = []
        for index, (record, *hashed_values) in enumerate(zip(self.records, *columns, strict=True)):
            box = record.box and [float(n) for n in record.box]
            yaw = None if record.yaw is None else float(record.yaw)
            row = hashlib.sha256(
                repr((hashed_values, box, yaw, record.light, record.copy)).encode()
            )
            if record.window:
                row.update(repr(record.window).encode())
            landmarks = record.landmarks
            if landmarks is not None and (with_custom_landmarks or len(landmarks) in (5, 68)):
                row.update(np.asarray(landmarks, np.float32).tobytes())
            if record.part_mask:
                row.update(str(self.columns["part_mask_digest"][index]).encode())
            digests.append(row.digest())
        return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:12]

    def get_row_indices(self, *split_names: str) -> np.ndarray:
        """Returns the row indices of these splits, without the crops that are only for scoring."""
        return np.flatnonzero(np.isin(self.split, split_names) & ~self.is_jittered_copy)

    def to_device(self, device: torch.device) -> "FaceCropDataset":
        """Returns a shallow copy whose images are stored where `device` reads them fastest."""
        moved = copy.copy(self)
        moved.image_store = self.image_store.to_device(device)
        return moved

    def get_training_batch(self, rows: np.ndarray) -> Faces:
        """Returns a uint8 batch. It has no landmarks or part masks, so that training cannot use them."""
        foreground = {"foreground": self.image_store.load_foregrounds(rows)}
        return cast(Faces, self._get_unlabelled_batch(rows) | foreground)

    def get_scoring_batch(self, rows: np.ndarray) -> Faces:
        """Returns a batch with every label. A missing label is NaN, or -1 in `part_mask`."""
        batch = self._get_unlabelled_batch(rows) | {"yaw": torch.from_numpy(self.yaw[rows])}
        for count in get_landmark_counts(self.columns):
            batch[f"landmarks_{count}"] = torch.from_numpy(self.columns[f"landmarks_{count}"][rows])
        if "part_indices" in self.columns:
            indices = self.columns["part_indices"][rows]
            batch["part_mask"] = torch.from_numpy(
                self.class_numbering.convert_to_numbers(rows, indices)
            )
        if "face_mask" in self.columns:
            batch["mask"] = torch.from_numpy(self.columns["face_mask"][rows]).float()
            batch["mask"][torch.from_numpy(~self.has_part_mask[rows])] = torch.nan
        elif "mask" in self.columns:
            batch["mask"] = self.image_store.load_foregrounds(rows) / 255
            batch["mask"][torch.from_numpy(~self.columns["has_mask"][rows])] = torch.nan
        return cast(Faces, batch)

    def _get_unlabelled_batch(self, rows: np.ndarray) -> dict[str, Tensor]:
        return {
            "image": self.image_store.load_images(rows),
            "row": torch.from_numpy(rows),
            "person": torch.from_numpy(self.person[rows]),
        }

    def format_summary(self) -> list[str]:
        """Returns one line for each split, and one for each reason that files were skipped."""
        lines = []
        for split in splits.SPLITS:
            if len(rows := self.get_row_indices(split)):
                people = f" of {len(np.unique(self.person[rows])):,} people"
                lines.append(
                    f"{split}: {len(rows):,} images{people if self.identities_known else ''}"
                )
        if self.part_classes:
            classes = (
                name if name == str(number) else f"{number} ({name})"
                for number, name in self.part_classes.items()
            )
            lines.append(f"part masks: {self.has_part_mask.sum():,}, classes {', '.join(classes)}")
        return lines + [f"skipped: {count:,} {reason}" for reason, count in self.skipped.items()]

    def write_report(self) -> Path:
        """Writes the split manifest, the summary and a contact sheet, and returns their directory."""
        directory = self.directory / f"split-{self.split_hash}"
        directory.mkdir(exist_ok=True)
        rows = self.get_row_indices(*splits.SPLITS)
        text = io.StringIO()
        manifest = csv.writer(text)
        manifest.writerow(["file", "identity", "split", "skipped"])
        for row in self.get_row_indices(*splits.SPLITS, splits.EXCLUDED):
            reason = _HELD_OUT_COPY_REASON if self.split[row] == splits.EXCLUDED else ""
            file, identity = self.records[row].file, self.records[row].identity or ""
            manifest.writerow(
                [escape_path_cell(file), escape_text_cell(identity), self.split[row], reason]
            )
        manifest.writerows(
            [escape_path_cell(f), "", "", reason] for f, reason in self.skipped_files.items()
        )
        write_text(directory / "manifest.csv", text.getvalue())
        counts = {"images": Counter(self.split[rows].tolist()), "skipped": self.skipped}
        write_text(directory / "summary.json", json.dumps(counts, indent=2))
        sample = np.sort(np.random.default_rng(0).permutation(rows)[:128])
        with write_atomically(directory / "contact-sheet.png") as stream:
            draw.sheet(self.image_store.load_images(sample) / 255, columns=16).save(stream, "PNG")
        return directory
