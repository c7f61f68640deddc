"""Ground-truth label images: how a data set stores them, and how their classes are numbered."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from faceparts.errors import UserError
from faceparts.io import masks

_ABSENT = -1  # pads a class table, and is the label of every pixel of a face with no part mask


@dataclass
class PartMask:
    """A label image in its photo's frame.

    Attributes:
        indices: [H, W] uint8: 0 for the background, and k for row k - 1 of `classes`.
        classes: [K, 2] each class's number and its colour as 0xRRGGBB. The number is
            `masks.NO_NUMBER` if the file stores colours alone.
        face_mask: [H, W] boolean, if the data set defines one. It is used only for scoring.
    """

    indices: np.ndarray
    classes: np.ndarray
    face_mask: np.ndarray | None = None

    def build_class_table(self) -> np.ndarray:
        """Returns `classes`, padded to the same number of rows for every image."""
        padding = (0, masks.MAX_CLASS_COUNT - len(self.classes)), (0, 0)
        return np.pad(self.classes.astype(np.int32), padding, constant_values=_ABSENT)

    def compute_digest(self) -> int:
        """Returns a 63-bit digest of the labels, which does not depend on the file's compression."""
        digest = hashlib.sha256(self.indices.tobytes() + self.classes.astype("<i4").tobytes())
        return int.from_bytes(digest.digest()[:8]) >> 1


class PartMaskFormat:
    """One label image for each photo, of the photo's size. A data set's reader may subclass it.

    Attributes:
        has_face_mask: Whether `load` returns a `face_mask`.
    """

    has_face_mask: ClassVar[bool] = False

    def get_class_names(self) -> Mapping[int, str]:
        """Returns the data set's name for each class number, if it has names."""
        return {}

    def list_files(self, part_mask: str) -> list[str]:
        """Returns the paths that `load` may read for a record's `part_mask`."""
        return [part_mask]

    def load(self, path: Path, photo_size: tuple[int, int]) -> PartMask:
        """Loads the labels of a photo whose upright width and height are `photo_size`."""
        indices, classes = masks.load_classes(path)
        if (size := indices.shape[::-1]) != photo_size:
            raise UserError(
                f"The part mask {path} is {size[0]} x {size[1]}, but its photo is {photo_size[0]} x "
                f"{photo_size[1]}. Save it at the upright photo's size, with no interpolation."
            )
        return PartMask(indices, classes)


class ClassNumbering:
    """Numbers the classes of a data set's part masks.

    Grey levels and palette indices are kept. If any file stores only colours, or two palettes
    disagree, the colours identify the classes, and are numbered from 1 in ascending order of
    0xRRGGBB.

    Args:
        tables: [N, K, 2] each row's `PartMask.build_class_table`.
        files: Each row's part mask, for error messages.
        names: The data set's own class names, by number.

    Attributes:
        names: Each class's name by its number, in ascending order and without the background. It
            is the data set's name, or else the colour as `#rrggbb`, or else the number.
        colours: Each class's colour as 0xRRGGBB by its number, if its files have colours or a
            palette.
        has_part_mask: [N] whether each row has a part mask.
    """

    def __init__(
        self, tables: np.ndarray, files: Sequence[str | None], names: Mapping[int, str]
    ) -> None:
        numbers, colours = tables[..., 0], tables[..., 1]
        is_present = colours != _ABSENT
        self.has_part_mask: np.ndarray = is_present[:, 0]
        if _are_numbers_consistent(numbers[is_present], colours[is_present]):
            self.names = {n: names.get(n, str(n)) for n in np.unique(numbers[is_present]).tolist()}
        else:
            _reject_mixed_encodings(numbers, colours, files)
            palette = np.unique(colours[is_present])
            numbers = np.searchsorted(palette, colours) + 1
            self.names = {n: f"#{colour:06x}" for n, colour in enumerate(palette.tolist(), 1)}
        if len(self.names) > masks.MAX_CLASS_COUNT:
            file = files[int(numbers.max(1, where=is_present, initial=0).argmax())]
            raise UserError(
                f"The part masks, such as {file}, have {len(self.names)} classes in all, but at "
                f"most {masks.MAX_CLASS_COUNT} are supported. Give a class one value in every file."
            )
        has_colour = is_present & (colours != numbers * masks.PACKED_GREY_STEP)
        self.colours = dict(
            zip(numbers[has_colour].tolist(), colours[has_colour].tolist(), strict=True)
        )
        background = np.where(self.has_part_mask, 0, _ABSENT)
        self._number_by_index = np.column_stack([background, numbers]).astype(np.int64)

    def convert_to_numbers(self, rows: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Maps the [B, H, W] `PartMask.indices` of `rows` to class numbers; -1 without a mask."""
        return self._number_by_index[rows[:, None, None], indices]


def _are_numbers_consistent(numbers: np.ndarray, colours: np.ndarray) -> bool:
    """Returns whether every class has a number, and no two palettes contradict each other."""
    if (numbers == masks.NO_NUMBER).any():
        return False
    is_palette_entry = colours != numbers * masks.PACKED_GREY_STEP
    pairs = np.unique(np.column_stack([numbers, colours])[is_palette_entry], axis=0)
    return len(pairs) == len(np.unique(pairs[:, 0])) == len(np.unique(pairs[:, 1]))


def _reject_mixed_encodings(
    numbers: np.ndarray, colours: np.ndarray, files: Sequence[str | None]
) -> None:
    """Rejects class numbers among colours: as near-black colours, they would be extra classes."""
    is_grey_id = (colours == numbers * masks.PACKED_GREY_STEP) & (numbers <= masks.MAX_CLASS_ID)
    if (has_ids := (is_grey_id & (numbers > 0)).any(1)).any():
        has_colours = ((colours != _ABSENT) & (colours % masks.PACKED_GREY_STEP != 0)).any(1)
        raise UserError(
            f"The part mask {files[int(has_ids.argmax())]} stores class numbers, but "
            f"{files[int(has_colours.argmax())]} stores colours. Save all of them in one way."
        )
