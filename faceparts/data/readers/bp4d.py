"""BP4D-Spontaneous: video frames, with the 49 tracked points where they are present."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from faceparts.data.readers.layout import Selection, require_components
from faceparts.data.records import Listing, Record
from faceparts.errors import UserError
from faceparts.io import images, matlab

SUBSETS = ("paper",)
_EXPECTED_TREE = """
    Sequences(2D+3D)/F001/T1/0000.jpg, ...
    2DFeatures/F001_T1.mat, ...
"""
_FRAMES_DIRECTORY = "Sequences(2D+3D)"
_LANDMARK_SHAPES = ((49, 2), (2, 49))
_FRAME_PATH = re.compile(r"([FM]\d+)/(T\d+)/(\d+)\.\w+")


def read(root: Path, selection: Selection) -> Listing:
    listing = Listing([], root, curated=True)
    sequences: dict[tuple[str, str], dict[int, str]] = {}
    for file in images.list_image_files(root / _FRAMES_DIRECTORY):
        if name := _FRAME_PATH.fullmatch(file):
            sequences.setdefault((name[1], name[2]), {})[int(name[3])] = (
                f"{_FRAMES_DIRECTORY}/{file}"
            )
        else:
            listing.skipped["not named as frames"] += 1
    components = {
        f"frames under {_FRAMES_DIRECTORY}/": sequences,
        "2DFeatures/": (root / "2DFeatures").is_dir(),
    }
    require_components(root, _EXPECTED_TREE, components)

    for (subject, task), frames in sequences.items():
        tracks = root / "2DFeatures" / f"{subject}_{task}.mat"
        if not tracks.exists():
            listing.skipped["in a sequence with no 2DFeatures file"] += len(frames)
            continue
        landmarks = _read_tracked_landmarks(tracks, sorted(frames))
        tracked = sorted(frames.keys() & landmarks.keys())
        kept = tracked[:: selection.frame_step]
        listing.skipped["lost by the tracker"] += len(frames) - len(tracked)
        listing.skipped["between sampled frames (--data.frame_step)"] += len(tracked) - len(kept)
        listing.records += [Record(frames[n], subject, landmarks=landmarks[n]) for n in kept]
    return listing


def _read_tracked_landmarks(path: Path, frames: list[int]) -> dict[int, np.ndarray]:
    """Returns [5, 2] landmarks by frame number. `frames` are the numbers of the image files."""
    fields = matlab.read_structs(path, "fit")
    # The field's name differs between releases, so it is identified by its shape.
    tracks = (
        fits for fits in fields.values() if any(fit.shape in _LANDMARK_SHAPES for fit in fits)
    )
    fits = next(tracks, [])
    landmarks_by_frame = {}
    for frame, fit in zip(
        _match_fits_to_frames(path, len(fits), fields.get("frame"), frames), fits, strict=True
    ):
        if fit.shape in _LANDMARK_SHAPES and np.isfinite(fit).all() and fit.any():
            points = fit if len(fit) == 49 else fit.T
            five_points = [points[19:25].mean(0), points[25:31].mean(0), *points[[13, 31, 37]]]
            landmarks_by_frame[frame] = np.array(five_points) - 1
    return landmarks_by_frame


def _match_fits_to_frames(
    path: Path, fit_count: int, frame_field: list[np.ndarray] | None, frames: list[int]
) -> Sequence[int]:
    """Returns each fit's frame: by position if the counts are equal, or else by stored number."""
    # The file's numbers are 1-based.
    numbers = [int(n.item()) - 1 if n.size == 1 else -1 for n in frame_field or []]
    if len(numbers) == fit_count:
        has_constant_offset = (
            len({n - frame for n, frame in zip(numbers, frames, strict=False) if n >= 0}) == 1
        )
        return frames if fit_count == len(frames) and has_constant_offset else numbers
    if fit_count == len(frames):
        return frames
    if not fit_count or frames[0] == 0 or frames == list(range(1, len(frames) + 1)):
        return range(frames[0], frames[0] + fit_count)
    raise UserError(
        f"{path} has {fit_count:,} fits and no frame numbers, but its sequence has {len(frames):,} frames "
        f"from {frames[0]}. They are matched by position, so keep all of a sequence's frames."
    )
