"""Reads videos and animated images one upright frame at a time, and writes MP4."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageSequence

from faceparts.io import containers, images
from faceparts.io.images import UnreadableImageError

SUFFIXES = frozenset(
    ".mp4 .m4v .mov .3gp .mkv .webm .avi .wmv .mpg .mpeg .mts .m2ts .ogv .flv".split()
)
_DEMUXER_OPTIONS = {
    # Allowlists, so that no playlist can make FFmpeg open another file or a URL.
    "format_whitelist": "mov,matroska,avi,asf,mpeg,mpegvideo,mpegts,ogg,flv",
    "protocol_whitelist": "file",
}
_ANIMATED_SUFFIXES = (".gif", ".png", ".apng", ".webp", ".avif", ".tif", ".tiff")
_TIME_BASE = Fraction(1, 90_000)
_DEFAULT_FRAME_DURATION = 0.1  # seconds, for a frame that declares none, as in browsers
_UNSPECIFIED_COLOURSPACE = 2  # FFmpeg's AVCOL_SPC_UNSPECIFIED
# The fastest preset. It turns off CABAC and deblocking, which cost little and keep the file small.
_H264_OPTIONS = {
    "preset": "ultrafast",
    "x264-params": "cabac=1:deblock=0,0",
    "crf": "25",
    "colorspace": "bt709",
    "color_primaries": "bt709",
    "color_trc": "bt709",
    "color_range": "tv",
}


@dataclass(frozen=True)
class Frame:
    """One frame of a clip.

    Attributes:
        image: The upright RGB image, with square pixels.
        time: Seconds since the first frame.
        duration: Seconds for which it is displayed, or None if that is unknown.
    """

    image: Image.Image
    time: float
    duration: float | None = None


def is_video(name: str) -> bool:
    return Path(name).suffix.lower() in SUFFIXES


def is_clip(path: Path) -> bool:
    """Returns whether `path` is a video, or an image file with several frames of one size."""
    if path.suffix.lower() not in _ANIMATED_SUFFIXES:
        return is_video(path.name)
    has_frames = False
    try:
        with images.open_image(path) as image:
            # The additional images in a phone's JPEG or HEIC are previews and depth maps.
            if image.format in ("MPO", "HEIF"):
                return False
            has_frames, size = True, image.size
            if not getattr(image, "is_animated", False):
                return False
            image.seek(1)
            return image.size == size
    except images.ImageError:
        # Reading the file reports the cause. If the second frame is the damaged one, reading the
        # file as a still image would not.
        return has_frames


def read_frames(path: Path) -> Iterator[Frame]:
    """Yields the frames of a video or an animated image.

    Raises:
        UnreadableImageError: The file is damaged or truncated. Its decodable frames come first.
        ImageAccessError: The operating system could not read the file.
    """
    return _read_video_frames(path) if is_video(path.name) else _read_animation_frames(path)


def _read_animation_frames(path: Path) -> Iterator[Frame]:
    time, frame_count = 0.0, 0
    with images.open_image(path) as animation:
        for image in ImageSequence.Iterator(animation):
            if image.width * image.height > images.MAX_PIXELS:
                raise Image.DecompressionBombError
            upright_image = images.convert_to_rgb(images.apply_exif_orientation(image))
            duration = image.info.get("duration", 0) / 1000 or _DEFAULT_FRAME_DURATION
            yield Frame(upright_image, time, duration)
            time, frame_count = time + duration, frame_count + 1
        # Pillow's iterator stops with no error where the file ends between two frames.
        is_truncated = frame_count < getattr(animation, "n_frames", 1) or (
            animation.format == "GIF" and containers.is_truncated(path, "gif")
        )
    if is_truncated:
        raise UnreadableImageError(path, f"the animation is truncated after {frame_count:,} frames")


def _read_video_frames(path: Path) -> Iterator[Frame]:
    import av  # slow to import, and most runs have no video

    try:
        with av.open(f"file:{path}", container_options=dict(_DEMUXER_OPTIONS)) as container:
            stream: Any = container.streams.best("video")
            if stream is None:
                raise UnreadableImageError(path, "no video stream")
            if stream.codec_context.width * stream.codec_context.height > images.MAX_PIXELS:
                raise UnreadableImageError(path, f"over {images.MAX_PIXELS // 10**6} megapixels")
            yield from _convert_frames(_decode_and_verify(path, container, stream), stream)
    except MemoryError:
        raise
    except (av.FFmpegError, OSError):
        images.verify_readable(path)  # FFmpeg's error codes do not tell a failed read from bad data
        raise UnreadableImageError(path, "not a video, or a damaged one") from None


def _decode_and_verify(path: Path, container: Any, stream: Any) -> Iterator[Any]:
    """Yields PyAV's frames, and then raises UnreadableImageError if the file was incomplete."""
    frame_count, first_damaged_index, is_last_packet_incomplete = 0, None, False
    for packet in container.demux(stream):
        if packet.size:  # the final, empty packet only flushes the decoder
            is_last_packet_incomplete = packet.is_corrupt
        for frame in packet.decode():
            if frame.is_corrupt and first_damaged_index is None:  # the decoder concealed errors
                first_damaged_index = frame_count
            frame_count += 1
            yield frame
    if not frame_count or is_last_packet_incomplete or _is_truncated(path, container, stream):
        raise UnreadableImageError(path, f"the video is truncated after {frame_count:,} frames")
    if first_damaged_index is not None:
        raise UnreadableImageError(path, f"the video is damaged at frame {first_damaged_index:,}")


def _is_truncated(path: Path, container: Any, stream: Any) -> bool:
    file_size, format_name = path.stat().st_size, container.format.name
    # The sample table also reveals truncation where the `mdat` box declares no size.
    if "mov" in format_name and any(e.pos + e.size > file_size for e in stream.index_entries):
        return True
    return containers.is_truncated(path, format_name)


def _convert_frames(decoded_frames: Iterator[Any], stream: Any) -> Iterator[Frame]:
    from av.video.reformatter import VideoReformatter

    nominal_duration = 1 / float(stream.guessed_rate or 25)
    pixel_aspect = stream.sample_aspect_ratio or 1
    start_time, time, transposes = 0.0, -nominal_duration, []
    reformatter = VideoReformatter()  # creating one takes longer than converting a frame
    for index, frame in enumerate(decoded_frames):
        if index == 0:
            start_time, transposes = frame.time or 0.0, _get_display_transposes(frame)
        declared_time = -1.0 if frame.time is None else frame.time - start_time
        time = declared_time if declared_time > time else time + nominal_duration
        size = round(frame.width * pixel_aspect), frame.height
        # Pillow stores four bytes per pixel, so this copy takes a fifth of the time of `to_image`.
        (plane,) = reformatter.reformat(frame, *size, "rgb0", _infer_colourspace(frame)).planes
        image = Image.frombytes("RGB", size, plane, "raw", "RGBX", plane.line_size)  # type: ignore[arg-type]
        for transpose in transposes:
            image = image.transpose(transpose)
        duration = float(frame.duration * stream.time_base)
        if stream.duration:  # with B-frames, MP4 gives a frame the duration of another one
            duration = min(duration, float(stream.duration * stream.time_base) - time)
        yield Frame(image, time, duration if duration > _TIME_BASE else None)


def _infer_colourspace(frame: Any) -> str | None:
    """Returns the YUV matrix that players assume for an untagged frame, or None for a tagged one."""
    if frame.colorspace != _UNSPECIFIED_COLOURSPACE:
        return None
    short_side, long_side = sorted((frame.width, frame.height))
    return "ITU709" if long_side >= 1280 or short_side > 576 else "ITU601"


def _get_display_transposes(frame: Any) -> list[Image.Transpose]:
    """Returns the transposes that apply the display matrix, with which phones record rotation."""
    if (side_data := frame.side_data.get("DISPLAYMATRIX")) is None:
        return []
    (a, b), (c, d) = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)[:2, :2].tolist()
    swaps_axes = abs(b) > abs(a)
    conditions = {
        Image.Transpose.TRANSPOSE: swaps_axes,
        Image.Transpose.FLIP_LEFT_RIGHT: (c if swaps_axes else a) < 0,
        Image.Transpose.FLIP_TOP_BOTTOM: (b if swaps_axes else d) < 0,
    }
    return [transpose for transpose, applies in conditions.items() if applies]


class VideoWriter:
    """Writes an H.264 MP4 that browsers play, tagged as BT.709, at the first frame's size.

    Every frame keeps its timestamp. The last one lasts for its `duration`, or if that is None, for
    the shortest interval between two frames.
    """

    def __init__(self, path: Path) -> None:
        import av
        from av.video.reformatter import VideoReformatter

        path.parent.mkdir(parents=True, exist_ok=True)
        self._container = av.open(f"file:{path}", "w", "mp4", options={"movflags": "faststart"})
        self._reformatter = VideoReformatter()
        self._stream: Any = None
        self._pending_frame: Frame | None = None  # its duration depends on the next frame's time
        self._shortest_interval: float | None = None
        self._durations: dict[int, int] = {}  # by pts, of the frames inside the encoder

    def add(self, frame: Frame) -> None:
        """Appends `frame`, whose time must be later than the previous frame's."""
        if self._pending_frame:
            interval = frame.time - self._pending_frame.time
            self._shortest_interval = min(interval, self._shortest_interval or interval)
            self._encode_frame(self._pending_frame, interval)
        self._pending_frame = frame

    def close(self) -> None:
        if frame := self._pending_frame:
            duration = frame.duration or self._shortest_interval or _DEFAULT_FRAME_DURATION
            self._encode_frame(frame, duration)
            self._mux_packets(self._stream.encode())
        self._container.close()

    def _encode_frame(self, frame: Frame, duration: float) -> None:
        import av

        if self._stream is None:
            nominal_rate = Fraction(max(1 / duration, 1)).limit_denominator(1001)
            self._stream = self._container.add_stream("h264", nominal_rate, dict(_H264_OPTIONS))
            codec = self._stream.codec_context
            codec.width, codec.height = (side + side % 2 for side in frame.image.size)
            codec.pix_fmt, codec.time_base = "yuv420p", _TIME_BASE
        codec = self._stream.codec_context
        yuv_frame = self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(np.asarray(frame.image), "rgb24"),
            codec.width,
            codec.height,
            "yuv420p",
            dst_colorspace="ITU709",
            dst_color_range="MPEG",
        )
        yuv_frame.pts, yuv_frame.time_base = round(frame.time / _TIME_BASE), _TIME_BASE
        self._durations[yuv_frame.pts] = round(duration / _TIME_BASE)
        self._mux_packets(self._stream.encode(yuv_frame))

    def _mux_packets(self, packets: list[Any]) -> None:
        for packet in packets:
            packet.duration = self._durations.pop(packet.pts)  # in place of the nominal rate's
            self._container.mux(packet)
