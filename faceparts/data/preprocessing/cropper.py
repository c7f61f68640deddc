"""Converts one record to one cache row: locates the face, crops it, and transforms its labels."""

import zlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from faceparts.data.part_masks import PartMask
from faceparts.data.preprocessing import crop, fingerprints
from faceparts.data.records import Listing, Photo, Record
from faceparts.detection import framing
from faceparts.detection.detector import SearchOptions
from faceparts.detection.framing import CropMode, Framing
from faceparts.errors import UserError
from faceparts.geometry import Jitter, Window, extract_five_points
from faceparts.io import images, masks

FINGERPRINT_PREFIX = "photo."  # of the columns that belong in the fingerprint store

# Without this much jitter, a window derived from landmarks would leak them to the probe.
_LANDMARK_WINDOW_JITTER = Jitter(rotation=0, zoom=0.1, shift=0.08)
_STANDARD_LANDMARK_COUNTS = {5, 68}  # the sets in which the eyes, nose and mouth are known
_NO_PART_MASK = PartMask(np.zeros((1, 1), np.uint8), np.zeros((0, 2)), np.zeros((1, 1), bool))
_COVERAGE_SAMPLE_SIDE = 64  # pixels


class NoFaceError(Exception):
    """The detector found no face that matches the record."""


def _create_rng(record: Record) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(record.file.encode(errors="replace")), record.copy])


def _stretch_to_square(photo: Photo) -> Photo:
    side = max(photo.image.size)
    landmarks = photo.landmarks
    if landmarks is not None:
        landmarks = (landmarks + 0.5) * side / photo.image.size - 0.5
    mask = photo.mask and photo.mask.resize((side, side))
    return Photo(photo.image.resize((side, side)), mask, landmarks, part_mask=photo.part_mask)


def _get_landmark_count(listing: Listing) -> int:
    """Returns the size of the listing's landmark set, or 0. Only sets of 5 and 68 may be mixed."""
    files = {len(r.landmarks): r.file for r in listing.records if r.landmarks is not None}
    if len(files) > 1 and files.keys() != _STANDARD_LANDMARK_COUNTS:
        examples = ", ".join(f"{file} has {count}" for count, file in files.items())
        raise UserError(f"The number of landmarks varies: {examples}. Use NaN for a hidden one.")
    return 68 if listing.rendered else max(files, default=0)


def _crop_part_mask(
    labels: np.ndarray, window: Window, photo_size: tuple[float, float], size: int
) -> np.ndarray:
    """Crops [H, W] labels that span a photo of `photo_size`, at any resolution."""
    image, (width, height) = Image.fromarray(labels), photo_size
    if (scaled_height := max(round(height * image.width / width), 1)) != image.height:  # stretched
        image = image.resize((image.width, scaled_height), Image.Resampling.NEAREST)
    return np.asarray(crop.crop_labels(image, window.rescale(image.width / width), size))


@dataclass(eq=False)
class Cropper:
    """Builds the cache rows of a listing.

    Attributes:
        listing: The records to crop.
        size: The side of a crop, in pixels.
        channels: 1 for greyscale crops, 3 for RGB.
        mode: How each crop's window is chosen.
        window_scale: Enlarges each chosen window about its centre.
        use_legacy_detector: Whether faces are detected as for a run of the earlier detector.
    """

    listing: Listing
    size: int
    channels: int
    mode: CropMode
    window_scale: float = 1.0
    use_legacy_detector: bool = False

    def __post_init__(self) -> None:
        records = self.listing.records
        self._root = self.listing.root or Path()
        self._has_masks = any(record.mask for record in records)
        self._has_part_masks = any(record.part_mask for record in records)
        self._landmark_count = _get_landmark_count(self.listing)
        self._detect_in_file = lru_cache(maxsize=256)(
            lambda file: self._detect_in_image(images.load_image(self._root / file))
        )
        all_framed = all(record.box or record.window for record in records)
        lacks_boxes = not self.listing.cropped and not all_framed
        self.uses_detector = self.mode == "detect" or (self.mode == "auto" and lacks_boxes)

    def build_row(self, index: int) -> dict[str, np.ndarray]:
        """Crops the record at `index`.

        Returns:
            The row's value in each column: `record` (the index), `image` [C, S, S], and `window`
            (centre x and y, side, rotation, then the photo's width and height). Where they apply
            to the listing, also `face_detected`, `mask` [S, S], `has_mask`, `landmarks_<L>`,
            the fingerprint's columns, and from the `PartMask`: `part_indices` [S, S],
            `part_classes`, `part_mask_digest` and `face_mask` [S, S].

        Raises:
            UnreadableImageError: The photo or its mask is damaged or absent.
            NoFaceError: The window depends on the detector, which found no matching face.
        """
        record = self.listing.records[index]
        if record.render:
            return self._crop_photo(index, record.render(self.size), 1.0)
        decoded = images.load_reduced(self._root / record.file, self._get_min_decode_side(record))
        row = self._crop_photo(index, self._attach_labels(record, decoded), decoded.scale)
        return row | self.compute_fingerprint(index, decoded)

    def compute_fingerprint(
        self, index: int, decoded: images.ReducedImage | None = None
    ) -> dict[str, np.ndarray]:
        """Returns the fingerprint of the record at `index`, with prefixed column names."""
        record, with_thumbnail = self.listing.records[index], not self.listing.curated
        fingerprint = fingerprints.compute_fingerprint(self._root, record, with_thumbnail, decoded)
        return {FINGERPRINT_PREFIX + name: value for name, value in fingerprint.items()}

    def _crop_photo(self, index: int, photo: Photo, scale: float) -> dict[str, np.ndarray]:
        """`photo.image` was decoded at `scale`, but its labels are in full-size pixels."""
        record = self.listing.records[index]
        if self.listing.stretched and self.mode == "auto":
            photo = _stretch_to_square(photo)
        full_width, full_height = (side / scale for side in photo.image.size)
        window, face_detected = self._choose_window(record, photo, full_width, full_height)
        if record.jitter:
            window = window.apply_jitter(record.jitter, _create_rng(record))
        window = window.enlarge(self.window_scale)
        image = crop.crop_image(photo.image, window.rescale(scale), self.size)
        row = {
            "record": np.array(index, np.int64),
            "window": np.array([*vars(window).values(), full_width, full_height]),
            "image": crop.to_channels_first(image, self.channels),
        }
        if self.uses_detector:
            row["face_detected"] = np.array(face_detected)
        if photo.mask or self._has_masks:
            mask = photo.mask or Image.new("L", (1, 1))
            row["mask"] = np.asarray(crop.crop_image(mask, window, self.size, repeat_edge=False))
            row["has_mask"] = np.array(photo.mask is not None)
        if self._has_part_masks:
            row |= self._build_part_mask_columns(record, photo, window, (full_width, full_height))
        if self._landmark_count:
            row |= self._build_landmark_columns(photo, window)
        return row

    def _build_landmark_columns(self, photo: Photo, window: Window) -> dict[str, np.ndarray]:
        count = self._landmark_count
        missing = np.full((count, 2), np.nan, np.float32)
        landmarks = missing if photo.landmarks is None else photo.landmarks
        landmarks = window.to_crop(landmarks, self.size).astype(np.float32)
        columns = {f"landmarks_{count}": landmarks if len(landmarks) == count else missing}
        return columns | ({"landmarks_5": extract_five_points(landmarks)} if count == 68 else {})

    def _build_part_mask_columns(
        self, record: Record, photo: Photo, window: Window, photo_size: tuple[float, float]
    ) -> dict[str, np.ndarray]:
        part_mask = photo.part_mask or _NO_PART_MASK
        indices = _crop_part_mask(part_mask.indices, window, photo_size, self.size)
        if photo.part_mask and not indices.any():
            if self.listing.curated:  # its masks are correct, so the detection is not
                raise NoFaceError
            raise UserError(
                f"The part mask {record.part_mask} labels no pixel in the crop of {record.file}. "
                "Check that it belongs to this photo, or give the face's box."
            )
        columns = {
            "part_indices": indices,
            "part_classes": part_mask.build_class_table(),
            "part_mask_digest": np.array(part_mask.compute_digest(), np.int64),
        }
        if self.listing.part_mask_format.has_face_mask and part_mask.face_mask is not None:
            face_mask = part_mask.face_mask.astype(np.uint8)
            columns["face_mask"] = _crop_part_mask(face_mask, window, photo_size, self.size)
        return columns

    def _attach_labels(self, record: Record, decoded: images.ReducedImage) -> Photo:
        width, height = decoded.size
        mask = masks.load_mask(self._root / record.mask) if record.mask else None
        if mask and mask.size != (width, height):
            if abs(mask.width * height - mask.height * width) > 0.02 * mask.width * height:
                raise UserError(
                    f"The mask {record.mask} is {mask.width} x {mask.height}, but its photo is "
                    f"{width} x {height}. Save it with the upright photo's aspect ratio."
                )
            mask = mask.resize((width, height), Image.Resampling.BILINEAR)
        photo = Photo(decoded.image, mask, record.landmarks, record.box)
        if record.part_mask:
            path = self._root / record.part_mask
            photo.part_mask = self.listing.part_mask_format.load(path, (width, height))
        return photo

    def _get_min_decode_side(self, record: Record) -> int | None:
        """Returns None for full size: only a whole-image crop has a resolution known in advance."""
        return 2 * self.size if self.mode == "none" and not record.jitter else None

    def _choose_window(
        self, record: Record, photo: Photo, width: float, height: float
    ) -> tuple[Window, bool]:
        """Returns the window in the full-size photo, and whether the detector found a face there."""
        if record.window and self.mode == "auto":
            return record.window, False
        if photo.box and self.mode == "auto":
            window = Window.from_box(photo.box)
            if abs(window.x - width / 2) > width / 2 or abs(window.y - height / 2) > height / 2:
                raise UserError(
                    f"The box of {record.file} is centred outside the {width:g} x {height:g} "
                    "photo. Specify boxes in pixels of the upright photo."
                )
            return window, False
        if self.mode == "none" or (self.mode == "auto" and self.listing.cropped):
            return Window.from_image_size(width, height), False
        if face := self._select_face(record, photo):
            return face.window, face.score is not None
        return _derive_window_from_landmarks(record, photo), False

    def _select_face(self, record: Record, photo: Photo) -> Framing | None:
        if record.lit_file:
            faces = self._detect_in_file(record.lit_file)
        else:
            faces = self._detect_in_image(photo.image)
        if photo.landmarks is None:
            if photo.part_mask and len(faces) > 1:
                return _select_labelled_face(faces, photo.part_mask, photo.image.size)
            return faces[0] if faces else None
        # The landmarks only select among the faces. In these coordinates a window spans ±0.5.
        points = _get_inner_points(photo.landmarks)
        positions = {face: face.window.to_crop(points, 1) for face in faces}
        enclosing = [face for face in faces if np.abs(positions[face]).max() < 0.55]
        return min(
            enclosing, key=lambda face: float(np.linalg.norm(positions[face].mean(0))), default=None
        )

    def _detect_in_image(self, image: Image.Image) -> list[Framing]:
        face_size = round(self.size / self.window_scale)
        options = SearchOptions(use_legacy_detector=self.use_legacy_detector)
        return framing.frame_face_candidates(image, self.mode, face_size, options)


def _get_inner_points(landmarks: np.ndarray) -> np.ndarray:
    """Returns [N, 2] points that must lie inside the face's window.

    A set of unknown order may include the ears or the neck, so it gives only its median.
    """
    if len(landmarks) in _STANDARD_LANDMARK_COUNTS:
        points: np.ndarray = extract_five_points(landmarks)
        if (is_visible := np.isfinite(points).all(1)).any():
            return points[is_visible]
    return np.nanmedian(landmarks, 0)[None]


def _select_labelled_face(
    faces: list[Framing], part_mask: PartMask, photo_size: tuple[int, int]
) -> Framing:
    """Returns the most prominent face whose window holds at least half the labels of the best."""
    areas = [
        face.window.side**2
        * np.count_nonzero(
            _crop_part_mask(part_mask.indices, face.window, photo_size, _COVERAGE_SAMPLE_SIDE)
        )
        for face in faces
    ]
    return next(face for face, area in zip(faces, areas, strict=True) if 2 * area >= max(areas))


def _derive_window_from_landmarks(record: Record, photo: Photo) -> Window:
    """Frames an undetected face, so that a published test list is scored in full.

    Raises:
        NoFaceError: The record has no usable landmarks, or might be trained on.
    """
    landmarks = photo.landmarks
    if (
        record.split != "test"
        or landmarks is None
        or len(landmarks) not in _STANDARD_LANDMARK_COUNTS
    ):
        raise NoFaceError
    points = extract_five_points(landmarks)
    eyes, mouth = points[:2].mean(0), points[3:].mean(0)
    side = 3.2 * float(np.linalg.norm(eyes - mouth))
    if not side > 0:
        raise NoFaceError
    x, y = (0.8 * eyes + 0.2 * mouth).tolist()
    return Window(x, y, side).apply_jitter(_LANDMARK_WINDOW_JITTER, _create_rng(record))
