"""Decodes `predict`'s inputs into batches of frames, each with its face crops."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, groupby, islice, pairwise
from typing import TYPE_CHECKING, Any, TypeVar

from PIL import Image

from faceparts.data.preprocessing import crop
from faceparts.detection import pyramid, tracking
from faceparts.detection.clip_search import ClipSearch
from faceparts.detection.detector import Detection
from faceparts.detection.framing import CropMode, Framing
from faceparts.geometry import Window
from faceparts.inference.face import FaceCrop, crop_window
from faceparts.inference.framer import StretchedWindow
from faceparts.inference.model import Model
from faceparts.inference.sources import Source
from faceparts.io import images, video

if TYPE_CHECKING:
    from faceparts.inference.boxes import BoxTable

_MAX_OVERLAY_SIDE = 1280
_MIN_CLOSE_UP_SIDE, _MAX_CLOSE_UP_SIDE = 128, 256
_PHOTO_BATCH_SIZE, _FRAME_BATCH_SIZE = 32, 8

Item = TypeVar("Item")
MapFunction = Callable[..., Iterator[Any]]  # `map`, or a thread pool's
IndexedFrame = tuple[int, video.Frame]


@dataclass
class InputFrame:
    """A photo, one frame of a clip, or the record of a read error.

    Attributes:
        source: The file that it comes from.
        status: The `status` cell of predictions.csv.
        is_readable: False for a read error.
        crops: One for each face.
        new_face_indices: The indices in `crops` of the faces that no earlier frame had.
        overlay: The image at the overlay's size, if overlays are written.
        close_ups: A close-up of each new face by its index, if overlays are written.
        frame_index: The index within a clip; None for a photo.
        time: Seconds from the clip's first frame.
        duration: The frame's duration in seconds, if the clip states it.
        track_ids: In a clip, the track of each face.
    """

    source: Source
    status: str
    is_readable: bool = False
    crops: list[FaceCrop] = field(default_factory=list)
    new_face_indices: Sequence[int] = ()
    overlay: Image.Image | None = None
    close_ups: dict[int, Image.Image] = field(default_factory=dict)
    frame_index: int | None = None
    time: float = 0.0
    duration: float | None = None
    track_ids: list[int] = field(default_factory=list)

    def get_output_path(self, directory: str, face_index: int, suffix: str) -> str:
        """Returns the path of one face's file, relative to the output directory."""
        frame = "" if self.frame_index is None else f"/{self.frame_index:06d}"
        face = f".face{face_index + 1}" if face_index else ""
        return f"{directory}/{self.source.output_stem}{frame}{face}.{suffix}"


def get_batch_indices(frames: list[InputFrame]) -> list[range]:
    """Returns, for each frame, the indices of its faces in the batch of all the frames' crops."""
    offsets = accumulate((len(frame.crops) for frame in frames), initial=0)
    return [range(start, stop) for start, stop in pairwise(offsets)]


def _split_into_batches(items: Iterable[Item], batch_size: int) -> Iterator[list[Item]]:
    iterator = iter(items)
    while batch := list(islice(iterator, batch_size)):
        yield batch


@dataclass
class InputReader:
    """Reads inputs, locates their faces and crops them.

    Attributes:
        model: Defines the framing and the crop's shape.
        crop_mode: The requested crop mode.
        boxes: The user's boxes, which replace the detector.
        parallel_map: Runs the work for each photo or frame.
        keeps_images: Whether frames keep their overlay image and close-ups.
    """

    model: Model
    crop_mode: CropMode
    boxes: "BoxTable | None"
    parallel_map: MapFunction
    keeps_images: bool

    @property
    def _uses_detector(self) -> bool:
        return not self.boxes and self.model.framer.resolve_mode(self.crop_mode) != "none"

    def read_batches(self, sources: list[Source]) -> Iterator[list[InputFrame]]:
        """Yields frames in the order of `sources`, in batches that keep memory use constant."""
        for is_clip, group in groupby(sources, lambda source: source.is_clip):
            if is_clip:
                for source in group:
                    yield from self._read_clip(source)
            else:
                for batch in _split_into_batches(group, _PHOTO_BATCH_SIZE):
                    yield list(self.parallel_map(self._read_photo, batch))

    def _read_photo(self, source: Source) -> InputFrame:
        try:
            photo = images.load_image(source.path)
        except images.ImageError as error:
            return InputFrame(source, f"unreadable: {error.cause}")
        framer = self.model.framer
        reduced_photo = pyramid.downscale_for_search(photo) if self._uses_detector else photo
        if self.boxes:
            boxes = self.boxes.get_boxes(source, photo.size)
            framings = [framer.frame_user_box(photo, box) for box in boxes]
        else:
            framings = framer.frame_all_faces(photo, self.crop_mode, reduced_photo)
        return self._create_frame(source, photo, framings, range(len(framings)), reduced_photo)

    def _read_clip(self, source: Source) -> Iterator[list[InputFrame]]:
        error_frames: list[InputFrame] = []

        def decode_until_error() -> Iterator[IndexedFrame]:
            try:
                yield from enumerate(video.read_frames(source.path))
            except images.ImageError as error:
                error_frames.append(InputFrame(source, f"unreadable: {error.cause}"))

        min_score, known_track_ids = self.model.framer.search_options.min_score, set[int]()
        tracker = tracking.Tracker(smooth_boxes=not self.boxes, min_score=min_score)
        for batch in self._detect_in_batches(source, decode_until_error()):
            frames = []
            for (frame_index, decoded), detections in batch:
                image = decoded.image
                tracked = tracker.match_detections(detections, frame_index, decoded.time, image)
                framings = self._frame_tracked_faces(tracked, image)
                new_indices = [
                    index
                    for index, track_id in enumerate(framings)
                    if track_id not in known_track_ids
                ]
                known_track_ids.update(framings)
                frame = self._create_frame(source, image, [*framings.values()], new_indices, image)
                frame.frame_index, frame.track_ids = frame_index, list(framings)
                frame.time, frame.duration = decoded.time, decoded.duration
                frames.append(frame)
            yield frames
        if error_frames:
            yield error_frames

    def _detect_in_batches(
        self, source: Source, frames: Iterator[IndexedFrame]
    ) -> Iterator[Iterable[tuple[IndexedFrame, list[Detection]]]]:
        """Yields batches of frames with their detections. The first frame is a batch by itself."""
        search = ClipSearch(self.model.framer.search_options, self.parallel_map)
        for batch in chain(
            _split_into_batches(islice(frames, 1), 1),
            _split_into_batches(frames, _FRAME_BATCH_SIZE),
        ):
            if self.boxes:
                boxes = (self.boxes.get_boxes(source, f.image.size, index) for index, f in batch)
                detections = [[Detection(box, 1.0) for box in frame_boxes] for frame_boxes in boxes]
            elif self._uses_detector:
                detections = search.detect_faces([f.image for _, f in batch], batch[-1][1].time)
            else:
                detections = [[] for _ in batch]
            yield zip(batch, detections, strict=True)

    def _frame_tracked_faces(
        self, tracked: dict[int, Detection], image: Image.Image
    ) -> dict[int, Framing]:
        framer = self.model.framer
        if self.boxes:
            return {key: framer.frame_user_box(image, face.box) for key, face in tracked.items()}
        if self._uses_detector:
            return {
                key: framer.frame_detection(image, face, self.crop_mode)
                for key, face in tracked.items()
            }
        return dict(enumerate(framer.frame_all_faces(image, "none")))

    def _create_frame(
        self,
        source: Source,
        photo: Image.Image,
        framings: list[Framing],
        new_face_indices: Sequence[int],
        reduced_photo: Image.Image,
    ) -> InputFrame:
        status = "ok" if framings else "no box" if self.boxes else "no face"
        crops = [self.model.crop_face(photo, framing) for framing in framings]
        frame = InputFrame(source, status, True, crops, new_face_indices)
        if self.keeps_images:
            frame.overlay = overlay = _resize_for_overlay(photo, reduced_photo)
            frame.close_ups = {
                index: _crop_close_up(photo, overlay, crops[index].framing.window)
                for index in new_face_indices
            }
        return frame


def _resize_for_overlay(photo: Image.Image, reduced_photo: Image.Image) -> Image.Image:
    """Limits the photo's size, starting from `reduced_photo` if that is large enough."""
    if (scale := _MAX_OVERLAY_SIDE / max(photo.size)) >= 1:
        return photo
    image = reduced_photo if max(reduced_photo.size) >= _MAX_OVERLAY_SIDE else photo
    if (factor := max(image.size) // _MAX_OVERLAY_SIDE) > 1:
        image = image.reduce(factor)
    size = max(round(scale * photo.width), 1), max(round(scale * photo.height), 1)
    return crop.resize_image(image, size, "bilinear")


def _crop_close_up(photo: Image.Image, overlay: Image.Image, window: Window) -> Image.Image:
    """Crops from the smaller `overlay` if the face has enough pixels there, else from `photo`."""
    side = min(max(*photo.size, _MIN_CLOSE_UP_SIDE), _MAX_CLOSE_UP_SIDE)
    if isinstance(window, StretchedWindow):
        return crop_window(overlay, window, side)
    overlay_window = window.rescale(overlay.width / photo.width)
    image, window = (overlay, overlay_window) if overlay_window.side >= side else (photo, window)
    left, top, right, bottom = bounds = window.get_pixel_bounds(image.size)
    is_inside = not window.rotation and min(right - left, bottom - top) >= window.side
    if is_inside and window.side > side:  # integer bounds are precise enough
        return crop.resize_image(image.crop(bounds), (side, side))
    return crop_window(image, window, side)
