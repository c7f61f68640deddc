"""The one image loader: any ordinary photo in, an upright 8-bit image out."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from faceparts.errors import UserError

MAX_PIXELS = 150_000_000
SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .webp .tif .tiff .heic .heif .avif .bmp .gif .ppm .pgm".split()
)
# Named, so that no file can reach a decoder that runs another program, as EPS does.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF", "BMP", "GIF", "PPM")
PREDICTIONS_MARKER = ".faceparts-predictions"  # in a folder whose pictures are our output
# What a folder holds when its pictures are nobody's photos.
_MADE_FOLDERS = (
    {PREDICTIONS_MARKER},
    {"config.yaml", "checkpoints"},  # a run
    {"table.md", "table.csv"},  # a report
    {"progress.json", "record.bin"},  # the crop cache
    {"pyvenv.cfg"},
)
_SYSTEM_FOLDERS = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN")
_BEHIND_TRANSPARENCY = (128, 128, 128, 255)

pi_heif.register_heif_opener()
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS rules


class UnreadableImageError(UserError):
    def __init__(self, path: object, cause: str) -> None:
        super().__init__(path, cause)  # so that it can come back from another process
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"Cannot read the image {self.path}: {self.cause}."


def is_image(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in SUFFIXES


def image_files(folder: Path) -> Iterator[str]:
    """As `all_files`, for the images alone."""
    return filter(is_image, all_files(folder))


def all_files(folder: Path) -> Iterator[str]:
    """Paths of the files at any depth, relative to `folder` and in a fixed order.

    Hidden files are left out, and so are the folders that a program made and not the user.
    """
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real, relative = os.path.realpath(parent), Path(parent).relative_to(folder).as_posix()
        held = {*folders, *names}
        if real in visited or (relative != "." and any(signs <= held for signs in _MADE_FOLDERS)):
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(_SYSTEM_FOLDERS))
        if os.path.basename(parent) == "wandb":
            folders[:] = [name for name in folders if "run" not in name]
        if "previews" in folders and os.path.isdir(os.path.join(parent, "previews", "epochs")):
            folders.remove("previews")  # a plain Trainer writes them to the working folder
        for name in sorted(names):
            if not name.startswith((".", "~$")):
                yield name if relative == "." else f"{relative}/{name}"


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
        return
    except Image.DecompressionBombError:
        cause = f"over {MAX_PIXELS // 10**6} megapixels"
    except UnidentifiedImageError:
        cause = "empty file" if path.stat().st_size == 0 else "not an image"
    except Exception as error:  # decoders raise every kind of error on a damaged file
        cause = (getattr(error, "strerror", None) or str(error) or "damaged").splitlines()[0]
    raise UnreadableImageError(path, cause)


def stored_size(path: Path) -> tuple[int, int]:
    """Width and height from the file's header, before any EXIF turn."""
    with opened(path) as image:
        return image.size


def upright_size(path: Path) -> tuple[int, int]:
    """Width and height as `load_image` gives them, from the header where it says enough."""
    with opened(path) as image:
        if image.format == "TIFF":  # Pillow turns some of these by itself
            return decode(path)[1]
        # For a PNG with no EXIF in its header, asking would decode all of it.
        asks = image.format != "PNG" or "exif" in image.info
        return (image.height, image.width) if asks and _sideways(image) else image.size


def _sideways(image: Image.Image) -> bool:
    return image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)


def decode(path: Path, shortest_side: int | None = None) -> tuple[Image.Image, tuple[int, int]]:
    """The upright image in its own mode, and its full size.

    With `shortest_side`, a JPEG may be decoded smaller than its full size, down to that side.
    """
    with opened(path) as image:
        width, height = image.size
        reduced = shortest_side and image.draft(None, (shortest_side, shortest_side))
        image.load()
        sideways = _sideways(image)
        ImageOps.exif_transpose(image, in_place=True)
        if not reduced:
            return image, image.size
        return image, (height, width) if sideways else (width, height)


def as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # convert() would clip these to white
        values = np.nan_to_num(np.asarray(image, np.float32))
        white = next((top for top in (1, 255) if values.max() <= top), 65535)
        image = Image.fromarray(np.clip(values * (255 / white) + 0.5, 0, 255).astype(np.uint8))
    if image.has_transparency_data:  # convert() would show the colour hidden underneath
        backdrop = Image.new("RGBA", image.size, _BEHIND_TRANSPARENCY)
        image = Image.alpha_composite(backdrop, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def load_image(path: Path) -> Image.Image:
    return as_rgb(decode(path)[0])


class Reduced(NamedTuple):
    image: Image.Image
    size: tuple[int, int]  # in full
    scale: float


def load_reduced(path: Path, shortest_side: int | None, earlier: Reduced | None = None) -> Reduced:
    """As `load_image`, but quicker where it can be smaller.

    An `earlier` result for the file is returned if decoding it again would give the same.
    """
    if earlier and shortest_side:
        reducible = earlier.image.format in ("JPEG", "MPO", None)  # None if it was converted
        spare = min(earlier.size) * earlier.scale / shortest_side
        if not reducible or (spare < 2 and (spare >= 1 or earlier.scale == 1)):
            return earlier
    image, size = decode(path, shortest_side)
    scale = 1 / round(size[0] / image.width)  # JPEG offers 1/2, 1/4 and 1/8
    return Reduced(as_rgb(image), size, scale)


def encoded(image: Image.Image, kind: str, **options: Any) -> bytes:
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()
