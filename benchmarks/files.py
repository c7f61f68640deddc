"""Generates the benchmarks' images and videos in the working directory."""

import os
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image, ImageOps

from faceparts.data.rendered import portraits
from faceparts.io import images


def _write_linked_images(name: str, count: int, originals: list[Image.Image]) -> Path:
    """Writes `count` hard links to a few JPEG files, so that a large set takes little time and disk."""
    directory = Path(name).resolve()
    for index in range(0 if directory.exists() else count):
        path = directory / f"{index // 1000}/{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        if index < len(originals):
            originals[index].save(path, quality=90)
        else:
            os.link(directory / f"0/{index % len(originals)}.jpg", path)
    return directory


def write_noise_dataset(side: int) -> Path:
    """Writes noise images of 20 identities in 7 views, to time training without the renderer."""
    directory, rng = Path(f"noise-{side}").resolve(), np.random.default_rng(0)
    directory.mkdir(exist_ok=True)
    lines = ["file,identity,yaw"]
    for index in range(140):
        noise = rng.integers(256, size=(side, side, 3), dtype=np.uint8)
        Image.fromarray(noise).save(directory / f"{index}.jpg")
        lines += [f"{index}.jpg,{index // 7},{15 * (index % 7 - 3)}"]
    (directory / "labels.csv").write_text("\n".join(lines))
    return directory


@cache
def render_faces(side: int) -> list[Image.Image]:
    """Returns one face of each of 16 people. They are rendered once for all sections."""
    directory = Path("rendered-faces")
    if not directory.exists():
        directory.mkdir()
        for index, record in enumerate(portraits.build_listing(16).records[::16]):
            record.render(128).image.save(directory / f"{index:02d}.png")
    return [Image.open(path).resize((side, side)) for path in sorted(directory.iterdir())]


def write_crops(count: int, side: int) -> Path:
    return _write_linked_images(f"crops-{count}-{side}", count, render_faces(side))


def _compose_scene(
    width: int, height: int, side: int, positions: list[tuple[int, int]], first_face: int = 0
) -> Image.Image:
    """Pastes faces of `side` pixels onto a photograph, with their top-left corners at `positions`."""
    scene = Image.fromarray(skimage.data.coffee()).resize((width, height))
    for face, position in zip(render_faces(256)[first_face:], positions, strict=False):
        scene.paste(face.resize((side, side)), position)
    return scene


def _add_noise(image: Image.Image, rng: np.random.Generator) -> np.ndarray:
    """Adds sensor noise, without which an image would decode far faster than a camera's."""
    noise = rng.integers(10, size=(image.height, image.width, 1), dtype=np.uint8)
    return np.minimum(np.asarray(image), 245) + noise


def write_portraits(source_directory: Path | None = None) -> Path:
    """Writes 640 x 480 photos of one face: rendered ones, or the first 30 of `source_directory`."""
    if source_directory:
        names = islice(images.list_image_files(source_directory), 30)
        photos = [ImageOps.pad(images.load_image(source_directory / n), (640, 480)) for n in names]
    else:
        rng = np.random.default_rng(0)
        scenes = (_compose_scene(640, 480, 200 + 10 * n, [(60 + 12 * n, 60)], n) for n in range(16))
        photos = [Image.fromarray(_add_noise(scene, rng)) for scene in scenes]
    return _write_linked_images("portraits", len(photos), photos)


def write_group_photos(count: int) -> Path:
    """Writes `count` 12-megapixel photos of four faces, and returns their directory."""
    scene = _compose_scene(
        4000, 3000, 700, [(200 + 950 * n, 700 + 300 * (n % 2)) for n in range(4)]
    )
    photo = Image.fromarray(_add_noise(scene, np.random.default_rng(0)))
    return _write_linked_images(f"groups-{count}", count, [photo])


def write_video(frame_count: int) -> Path:
    """Writes a 720p H.264 video at 25 frames a second, which pans across one face."""
    import av  # here, since `make test-gpu` runs without it

    path, rng = Path(f"video-{frame_count}.mp4").resolve(), np.random.default_rng(0)
    scene = _compose_scene(1280 + 400, 720, 360, [(700, 150)])
    with av.open(str(path), "w") as file:
        stream = file.add_stream("h264", 25, {"preset": "veryfast", "crf": "20"})
        stream.codec_context.width, stream.codec_context.height = 1280, 720
        for index in range(frame_count):
            left = abs(2 * index % 800 - 400)
            pixels = _add_noise(scene.crop((left, 0, left + 1280, 720)), rng)
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        file.mux(stream.encode())
    return path
