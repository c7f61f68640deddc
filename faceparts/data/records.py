"""A reader's output: a list of files and their labels, with no pixels loaded."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from faceparts.data.part_masks import PartMask, PartMaskFormat
from faceparts.geometry import Box, Jitter, Window

NEUTRAL_LIGHT = "neutral"


@dataclass
class Photo:
    """An upright image with its labels in pixels. The first pixel's centre is the point (0, 0)."""

    image: Image.Image
    mask: Image.Image | None = None
    landmarks: np.ndarray | None = None
    box: Box | None = None
    part_mask: PartMask | None = None


@dataclass(frozen=True, slots=True)
class Record:
    """One face and its labels. Only `file` is required.

    Attributes:
        file: The photo's path relative to the data set's root.
        identity: Who is shown. All records with one identity are in one split.
        split: `train`, `val` or `test`, if the data set prescribes it.
        yaw: In degrees; positive turns the nose to the image's right.
        light: The lighting's name. `NEUTRAL_LIGHT` marks MVP's targets and gallery.
        mask: The foreground mask's path relative to the root.
        box: The face's box in pixels.
        window: The crop itself, where the data set's protocol aligns its faces.
        landmarks: [L, 2] x and y in pixels; NaN for a hidden one.
        lit_file: A better-lit photo of the same pose, in which to detect the face.
        jitter: The range of a random perturbation of the crop.
        copy: Above 0 for an additional jittered crop of a photo, used only for scoring.
        render: Renders a synthetic face, given the side of the final crop in pixels.
        group: Without an identity, the key by which the record is split instead of `file`.
        part_mask: The path of a label image of the photo's size. Only `adapt` trains on it.
    """

    file: str
    identity: str | None = None
    split: str | None = None
    yaw: float | None = None
    light: str | None = None
    mask: str | None = None
    box: Box | None = None
    window: Window | None = None
    landmarks: np.ndarray | None = None
    lit_file: str | None = None
    jitter: Jitter | None = None
    copy: int = 0
    render: Callable[[int], Photo] | None = None
    group: str | None = None
    part_mask: str | None = None


@dataclass
class Listing:
    """A data set's records and protocol.

    Attributes:
        records: One for each face.
        root: The directory that the records' paths are relative to.
        skipped: The number of files that the reader excluded, by reason.
        cropped: The images are face crops already, so `--data.crop auto` runs no detector.
        curated: The publishers guarantee the identities, so duplicates are not searched for.
        stretched: Each photo is resized to a square, with its landmarks, before cropping.
        probe_within_split: The probes are cross-validated on the scored faces alone.
        whole_probe: The probes are fitted on every labelled training image.
        pairs: For verification, the pairs of files that are compared, by metric and split.
        identities_inferred: The identities come from directories or a column that may not be
            people. Neither the user nor the data set stated them.
        part_mask_format: Loads the records' `part_mask`.
    """

    records: list[Record]
    root: Path | None = None
    skipped: Counter[str] = field(default_factory=Counter)
    cropped: bool = False
    curated: bool = False
    stretched: bool = False
    probe_within_split: bool = False
    whole_probe: bool = False
    pairs: dict[str, dict[str, list[tuple[str, str]]]] = field(default_factory=dict)
    identities_inferred: bool = False
    part_mask_format: PartMaskFormat = field(default_factory=PartMaskFormat)

    @property
    def rendered(self) -> bool:
        return any(record.render for record in self.records[:1])
