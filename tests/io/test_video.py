import errno
import io
from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from faceparts.io import images, video
from faceparts.io.images import ImageAccessError, UnreadableImageError
from tests.support import write_video

CORNERS = np.array([[[220, 40, 40], [40, 200, 40]], [[40, 40, 220], [200, 200, 200]]], np.uint8)
IMAGE = Image.fromarray(CORNERS).resize((64, 48), Image.Resampling.NEAREST)
NOISE_IMAGES = [
    Image.fromarray(pixels).resize((128, 96))
    for pixels in np.random.default_rng(0).integers(256, size=(30, 12, 16, 3), dtype=np.uint8)
]
# By file name: the video codec, the audio codec and the muxer's options.
CONTAINERS = {
    "a.mp4": ("h264", "aac", {"movflags": "faststart"}),
    "fragmented.mp4": ("h264", "aac", {"movflags": "empty_moov", "frag_duration": "400000"}),
    "a.mov": ("mpeg4", "aac", {"movflags": "faststart"}),
    "a.mkv": ("h264", "aac", {}),
    "a.webm": ("libvpx", "libopus", {}),
    "live.webm": ("libvpx", "libopus", {"live": "1"}),
    "a.avi": ("mpeg4", "mp2", {}),
    "piped.avi": ("mpeg4", "mp2", {}),
    "a.wmv": ("wmv2", "wmav2", {}),
    "a.flv": ("h264", "aac", {}),
    "piped.flv": ("flv", "aac", {}),
    "a.mpg": ("mpeg2video", "mp2", {}),
    "a.mts": ("h264", "aac", {}),
    "a.m2ts": ("h264", "ac3", {}),
    "a.ogv": ("libvpx", "libopus", {}),
}
CONSTANT_RATE = tuple(range(30))
VARIABLE_RATE = (*range(10), *range(40, 70, 2), *range(100, 105))


class Pipe(io.BytesIO):
    def seekable(self):
        return False


@cache
def encode_video(name, ticks=CONSTANT_RATE, audio_seconds=0):
    """Returns a file's content, with a frame at each of `ticks`, in 25ths of a second."""
    video_codec, audio_codec, options = CONTAINERS[name]
    buffer = Pipe() if name.startswith("piped") else io.BytesIO()
    buffer.name = name
    # `faststart` reopens its output by name.
    target = name if options.get("movflags") == "faststart" else buffer
    with av.open(target, "w", options=dict(options)) as container:
        stream = container.add_stream(video_codec, 25)
        stream.codec_context.width, stream.codec_context.height = NOISE_IMAGES[0].size
        if audio_seconds:
            audio = container.add_stream(audio_codec, 48_000, layout="mono")
            audio.codec_context.bit_rate = 64_000
        for tick, image in zip(ticks, NOISE_IMAGES, strict=True):
            frame = av.VideoFrame.from_image(image)
            frame.pts, frame.time_base = tick, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio_seconds:
            silence = np.zeros((1, 48_000 * audio_seconds), np.float32)
            frame = av.AudioFrame.from_ndarray(silence, "fltp", "mono")
            frame.sample_rate, frame.pts = 48_000, 0
            container.mux([*audio.encode(frame), *audio.encode()])
    return buffer.getvalue() or Path(name).read_bytes()


def read_content(name, content):
    Path(name).write_bytes(content)
    return list(video.read_frames(Path(name)))


def get_corner_colours(image):
    return np.asarray(image, int)[np.ix_([6, -6], [6, -6])]


def write_frames(path, frames):
    """Writes with the product's writer, and returns the file's duration in seconds."""
    writer = video.VideoWriter(Path(path))
    for frame in frames:
        writer.add(frame)
    writer.close()
    with av.open(f"file:{path}") as container:
        return container.duration / av.time_base


def test_writer_keeps_colours_and_timestamps():
    times = [0, 0.04, 0.5, 0.6]
    write_frames("a: b.mp4", [video.Frame(IMAGE.resize((65, 49)), time) for time in times])
    frames = list(video.read_frames(Path("a: b.mp4")))
    np.testing.assert_allclose([frame.time for frame in frames], times, atol=1e-3)
    np.testing.assert_allclose(get_corner_colours(frames[-1].image), CORNERS, atol=8)


def test_writer_tags_its_colours_as_bt709():
    write_frames("a.mp4", [video.Frame(Image.new("RGB", (64, 48), (255, 0, 0)), 0)])
    with av.open("a.mp4") as container:
        frame = next(container.decode(video=0))
    assert (frame.colorspace, frame.color_primaries, frame.color_trc, frame.color_range) == (1,) * 4
    assert frame.to_ndarray()[0, 0] == pytest.approx(16 + 219 * 0.2126, abs=2)  # red's luma


@pytest.mark.parametrize("times", [(0, 5, 5.04, 5.08), (0, 0.04, 0.08, 5.08)])
def test_last_frame_of_unknown_duration_lasts_the_shortest_interval(times):
    duration = write_frames("a.mp4", [video.Frame(IMAGE, time) for time in times])
    assert duration == pytest.approx(5.12, abs=0.002)


@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.mkv", "a.webm"])
def test_copy_of_variable_rate_video_has_its_duration(name):
    frames = read_content(name, encode_video(name, VARIABLE_RATE))
    assert write_frames("copy.mp4", frames) == pytest.approx(105 / 25, abs=0.002)


def test_copy_of_animation_holds_its_last_frame():
    first, *others = NOISE_IMAGES[:3]
    first.save("a.gif", save_all=True, append_images=others, duration=[500, 40, 2000])
    assert write_frames("a.mp4", video.read_frames(Path("a.gif"))) == pytest.approx(2.54, abs=0.002)
    assert write_frames("b.mp4", video.read_frames(Path("a.mp4"))) == pytest.approx(2.54, abs=0.002)


@pytest.mark.parametrize(
    ("size", "matrix", "colour_range", "tags"),
    [
        ((1280, 720), "ITU709", "MPEG", {}),
        ((720, 1280), "ITU709", "MPEG", {}),
        ((1280, 536), "ITU709", "MPEG", {}),
        ((720, 576), "ITU601", "MPEG", {}),
        ((1280, 720), "ITU601", "MPEG", {"colorspace": "smpte170m"}),
        ((64, 48), "ITU709", "MPEG", {"colorspace": "bt709"}),
        ((64, 48), "ITU709", "JPEG", {"colorspace": "bt709", "color_range": "pc"}),
        ((1280, 720), "ITU709", "JPEG", {"color_range": "pc"}),
    ],
)
def test_colours_follow_the_tags_or_else_the_frame_size(size, matrix, colour_range, tags):
    with av.open("a.mp4", "w") as container:
        stream = container.add_stream("h264", 25, {"preset": "ultrafast", **tags})
        stream.codec_context.width, stream.codec_context.height = size
        frame = av.VideoFrame.from_image(Image.new("RGB", size, (200, 40, 60)))
        frame = frame.reformat(
            format="yuv420p", dst_colorspace=matrix, dst_color_range=colour_range
        )
        container.mux([*stream.encode(frame), *stream.encode()])
    colour = next(video.read_frames(Path("a.mp4"))).image.getpixel((5, 5))
    np.testing.assert_allclose(colour, (200, 40, 60), atol=4)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_display_matrix_is_applied(degrees, mirrored):
    """FFmpeg's angle is the anticlockwise rotation that a player must apply."""
    image = IMAGE.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirrored else IMAGE
    stored_image = image.rotate(-degrees, expand=True)
    write_video("a.mov", [stored_image] * 2, degrees=degrees, mirrored=mirrored)
    actual = next(video.read_frames(Path("a.mov"))).image
    assert actual.size == IMAGE.size
    np.testing.assert_allclose(get_corner_colours(actual), CORNERS, atol=8)


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "tif"])
def test_animation_yields_every_frame(suffix):
    path, greys = Path(f"a.{suffix}"), [30, 120, 210]
    first, *others = (Image.new("RGB", (20, 10), (grey,) * 3) for grey in greys)
    first.save(path)
    assert not video.is_clip(path)
    first.save(path, save_all=True, append_images=others, duration=100)
    assert video.is_clip(path)
    frames = list(video.read_frames(path))
    np.testing.assert_allclose([f.image.getpixel((5, 5))[0] for f in frames], greys, atol=3)
    np.testing.assert_allclose([f.time for f in frames], [0, 0.1, 0.2])


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "tif"])
def test_truncated_animation_is_reported(suffix):
    path = Path(f"a.{suffix}")
    first, *others = (image.resize((8, 6)) for image in NOISE_IMAGES[:4])
    first.save(path, save_all=True, append_images=others)
    content, accepted_sizes = path.read_bytes(), []
    for size in range(len(content) // 5, len(content) * 9 // 10, 7):
        path.write_bytes(content[:size])
        try:
            list(video.read_frames(path)) if video.is_clip(path) else images.load_image(path)
        except UnreadableImageError:
            continue
        accepted_sizes.append(size)
    assert accepted_sizes == []


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize(
    ("ticks", "audio_seconds"),
    [(CONSTANT_RATE, 0), (VARIABLE_RATE, 0), (CONSTANT_RATE, 4)],
    ids=["constant rate", "variable rate", "longer audio"],
)
def test_intact_video_is_accepted(name, ticks, audio_seconds):
    assert len(read_content(name, encode_video(name, ticks, audio_seconds))) == 30


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.wmv", "a.flv", "a.ogv"])
def test_trailer_after_intact_video_is_accepted(name):
    assert len(read_content(name, encode_video(name) + b"camera maker's trailer")) == 30


def test_video_trimmed_by_an_edit_list_is_accepted():
    content = bytearray(encode_video("a.mp4"))
    duration_offset = content.index(b"elst") + 12
    duration = int.from_bytes(content[duration_offset : duration_offset + 4])
    content[duration_offset : duration_offset + 4] = (duration // 3).to_bytes(4)
    assert len(read_content("a.mp4", content)) == 10


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("audio_seconds", [0, 1])
def test_truncated_video_is_reported(name, audio_seconds):
    content = encode_video(name, CONSTANT_RATE, audio_seconds)
    for fraction in (0.1, 0.3, 0.5, 0.7, 0.9):
        with pytest.raises(UnreadableImageError):
            read_content(name, content[: int(fraction * len(content)) | 1])


@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.mkv", "a.avi", "a.wmv", "a.flv", "a.ogv"])
def test_video_truncated_between_packets_yields_its_frames_and_then_raises(name):
    content = encode_video(name)
    with av.open(io.BytesIO(content)) as container:
        offsets = [packet.pos for packet in container.demux(video=0) if packet.pos]
    Path(name).write_bytes(content[: max(offsets[:28])])
    frames = video.read_frames(Path(name))
    assert next(frames).time == 0
    with pytest.raises(UnreadableImageError, match="truncated after"):
        list(frames)


def test_concealed_damage_is_reported_after_the_last_frame():
    content = bytearray(encode_video("a.mov"))
    content[len(content) // 2 : len(content) // 2 + 40] = bytes(40)
    Path("a.mov").write_bytes(content)
    frames = []
    with pytest.raises(UnreadableImageError, match="damaged at frame"):
        frames.extend(video.read_frames(Path("a.mov")))
    assert len(frames) == 30


def test_read_error_is_not_reported_as_damage(monkeypatch):
    def fail_to_open(*args, **kwargs):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(av, "open", fail_to_open)
    monkeypatch.setattr(images, "open", fail_to_open, raising=False)
    with pytest.raises(ImageAccessError, match="Input/output error"):
        list(video.read_frames(Path("a.mp4")))


def test_title_that_is_not_utf8_is_ignored():
    write_video("a.avi", [IMAGE] * 2, codec="mpeg4", title="cafe!")
    content = Path("a.avi").read_bytes().replace(b"cafe!", b"caf\xe9!")
    assert len(read_content("a.avi", content)) == 2


def test_playlist_opens_no_other_file():
    write_video("other.mp4", [IMAGE] * 2)
    Path("a.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with av.open("a.mp4") as unrestricted_container:
        assert len(list(unrestricted_container.decode(video=0))) == 2
    with pytest.raises(UnreadableImageError, match="not a video"):
        list(video.read_frames(Path("a.mp4")))
