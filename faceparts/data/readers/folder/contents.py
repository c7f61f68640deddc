"""Lists a `folder` data set's files, and joins its photos with their tables, masks and landmarks."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from faceparts.data.readers.folder import labels, names, sidecar_files, units
from faceparts.data.readers.folder.table import FileResolver
from faceparts.data.readers.layout import require_components
from faceparts.data.records import Listing, Record
from faceparts.io import images
from faceparts.io.pts import read_pts

_EXPECTED_TREE = """
    [train/][person/]photo.jpg, ...
    labels.csv                 (optional: a `file` column, and any labels)
"""


class Contents:
    """The files under `root`, by their role."""

    def __init__(self, root: Path) -> None:
        self._root = root
        files = list(images.list_files(root))
        self._images = [file for file in files if images.is_image(file)]
        self._other_files = [file for file in files if not images.is_image(file)]
        self._photos, self._masks = sidecar_files.separate_masks(root, self._images)
        self._files = FileResolver(root, self._images, self._photos)
        self._pts_files = sidecar_files.match_sidecars(
            self._photos, [file for file in self._other_files if file.lower().endswith(".pts")]
        )

    def list_person_columns(self) -> list[str]:
        """Returns the tables' columns that may name people, apart from `identity`."""
        return labels.list_person_columns(self._files, self._other_files)

    def read_listing(self, person_column: str | None) -> Listing:
        """Returns the records with every label that does not come from a directory's name.

        Args:
            person_column: See `Columns`.
        """
        listing = labels.read_tables(self._files, self._other_files, self._photos, person_column)
        require_components(self._root, _EXPECTED_TREE, {"images": listing.records})
        part_masks = {record.part_mask for record in listing.records}
        # A part mask may be named like a foreground mask, but must not reach training as one.
        masks = {photo: mask for photo, mask in self._masks.items() if mask not in part_masks}
        records = [self._add_sidecars(record, masks) for record in listing.records]
        records = units.drop_other_landmark_sets(records)
        listing.records = units.convert_records_to_pixels(self._root, records)
        # The images with such an identity stay in one split, but could show anyone.
        listing.identities_inferred = any(
            record.identity in names.MISSING_IDENTITIES for record in records
        )
        used_files = {file for record in listing.records for file in (record.file, record.mask)}
        if unused_count := len(set(self._images).difference(self._photos, used_files, part_masks)):
            listing.skipped["masks or label images that belong to no one photo"] = unused_count
        # A link to a directory on a drive that is not mounted is listed as a file.
        if link_count := sum(not os.path.exists(self._root / file) for file in self._other_files):
            listing.skipped["broken symbolic links"] = link_count
        return listing

    def _add_sidecars(self, record: Record, masks: dict[str, str]) -> Record:
        landmarks = self._read_pts(record.file) if record.landmarks is None else record.landmarks
        return replace(record, mask=record.mask or masks.get(record.file), landmarks=landmarks)

    def _read_pts(self, photo: str) -> np.ndarray | None:
        pts_file = self._pts_files.get(photo) or f"{os.path.splitext(photo)[0]}.pts"
        path = os.path.join(self._root, pts_file)
        if not os.path.exists(path):
            return None
        points = read_pts(Path(path))
        # Pixels in these files are 1-based, but fractions of the photo are not.
        return units.select_landmarks(points + 1 if units.are_fractions(points + 1) else points)
