import errno
import io
import os
import struct
import zlib
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageFile

from faceparts.errors import UserError
from faceparts.io import images
from tests import support

# By EXIF orientation: the transpose that gives the stored image from the upright one.
STORAGE_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def pack_exif(*entries, data=b""):
    """Returns an EXIF block of (tag, type, count, 4-byte value) entries, followed by `data`."""
    directory = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return (
        b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(entries)) + directory + bytes(4) + data
    )


ORIENTATION_6 = (274, 3, 1, b"\6")
MISTYPED_EXIF = {
    "resolution as text": pack_exif(ORIENTATION_6, (282, 2, 3, b"72"), (296, 3, 1, b"\2")),
    "resolution as bytes": pack_exif(ORIENTATION_6, (282, 7, 1, b"H"), (296, 3, 1, b"\2")),
    "sub-directory offset as text": pack_exif(ORIENTATION_6, (0x8769, 2, 2, b"x")),
    "exposure bias of -2/0": pack_exif(
        ORIENTATION_6,
        (0x8769, 4, 1, b"\x26"),
        data=struct.pack("<HHHIIIii", 1, 0x9204, 10, 1, 56, 0, -2, 0),
    ),
    "orientation as text": pack_exif((274, 2, 2, b"6")),
    "orientation as a byte": pack_exif((274, 1, 1, b"\6")),
}


@pytest.fixture(scope="module")
def photo():
    return support.render_portrait().image.crop((0, 0, 112, 128))


def compute_mean_error(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


def create_files(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def write_16_bit_colour_png(path, samples):
    height, width, channel_count = samples.shape
    header = struct.pack(">IIBB3x", width, height, 16, {3: 2, 4: 6}[channel_count])
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    content = b"\x89PNG\r\n\x1a\n"
    for chunk in (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"):
        content += (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)
    path.write_bytes(content)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize("orientation", STORAGE_TRANSPOSES)
def test_exif_orientation_is_applied(photo, suffix, orientation):
    path, exif = Path(f"a.{suffix}"), Image.Exif()
    exif[274] = orientation
    options = {} if suffix == "tiff" else {"quality": 95}
    photo.transpose(STORAGE_TRANSPOSES[orientation]).save(path, exif=exif.tobytes(), **options)
    assert compute_mean_error(images.load_image(path), photo) < 4
    reduced, size, scale = images.load_reduced(path, 50)
    assert size == images.read_upright_size(path) == photo.size
    assert reduced.size == (112 * scale, 128 * scale)
    with Image.open(path) as image:
        upright_image = images.apply_exif_orientation(image)
    assert compute_mean_error(images.apply_exif_orientation(upright_image), photo) < 4


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("fault", MISTYPED_EXIF)
def test_mistyped_exif_tag_keeps_the_photo_and_its_orientation(photo, suffix, fault):
    path = Path(f"a.{suffix}")
    photo.transpose(STORAGE_TRANSPOSES[6]).save(path, exif=MISTYPED_EXIF[fault], quality=95)
    assert compute_mean_error(images.load_image(path), photo) < 4
    assert images.read_upright_size(path) == images.load_reduced(path, 50).size == photo.size


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_unparsable_exif_is_ignored(photo, suffix):
    path = Path(f"a.{suffix}")
    photo.save(path, exif=b"Exif\0\0garbage!garbage", quality=95)
    assert compute_mean_error(images.load_image(path), photo) < 4
    assert images.read_upright_size(path) == photo.size


def test_rotated_heic_is_rotated_once():
    image = images.load_image(Path(__file__).with_name("sideways.heic"))
    expected = np.kron([[0, 80], [160, 240]], np.ones((32, 16)))
    assert compute_mean_error(image.convert("L"), expected) < 4


def test_heic_thumbnail_never_replaces_the_photo(photo):
    photo.save("a.heic", thumbnails=[80])
    with Image.open("a.heic") as image:
        assert image.draft(None, (32, 32))
    reduced = images.load_reduced(Path("a.heic"), 32)
    assert (reduced.image.size, reduced.size, reduced.scale) == (photo.size, photo.size, 1)


def test_libheif_has_the_fix_for_cve_2026_84383():
    assert tuple(map(int, pillow_heif.libheif_version().split("."))) >= (1, 23, 4)


@pytest.mark.parametrize(
    ("mode", "suffix"), [("CMYK", "jpg"), ("CMYK", "tif"), ("P", "png"), ("RGBA", "png")]
)
def test_colour_modes_are_converted(photo, mode, suffix):
    (photo.quantize() if mode == "P" else photo.convert(mode)).save(f"a.{suffix}")
    assert compute_mean_error(images.load_image(Path(f"a.{suffix}")), photo) < 4


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14, 16])
def test_grey_in_a_16_bit_file_is_scaled_by_its_bit_depth(photo, suffix, bit_depth):
    grey = photo.convert("L")
    samples = np.round(np.asarray(grey) / 255 * (2**bit_depth - 1)).astype(np.uint16)
    Image.fromarray(samples).save(f"a.{suffix}")
    assert compute_mean_error(images.load_image(Path(f"a.{suffix}")), grey.convert("RGB")) == 0


@pytest.mark.parametrize("layout", ["rgb.png", "rgba.png", "rgb.tif"])
@pytest.mark.parametrize("bit_depth", [10, 12, 16])
def test_colour_in_a_16_bit_file_is_scaled_by_its_bit_depth(photo, layout, bit_depth):
    path = Path(layout)
    pixels = np.asarray(photo.convert(path.stem.upper()))
    samples = np.round(pixels / 255 * (2**bit_depth - 1)).astype(np.uint16)
    if path.suffix == ".png":
        write_16_bit_colour_png(path, samples)
    else:
        tifffile.imwrite(path, samples)
    assert compute_mean_error(images.load_image(path), photo) < 0.6


@pytest.mark.parametrize(("compression", "scale"), [(None, 257), ("zlib", 4)])
def test_planar_16_bit_tiff_that_pillow_misreads_is_rejected(photo, compression, scale):
    planes = np.asarray(photo).transpose(2, 0, 1) * np.uint16(scale)
    options = {"photometric": "rgb", "planarconfig": "separate", "compression": compression}
    tifffile.imwrite("a.tif", planes, **options)
    with pytest.raises(images.UnreadableImageError, match="separate colour planes"):
        images.load_image(Path("a.tif"))


def test_dark_16_bit_image_stays_dark(photo):
    dark = np.asarray(photo.convert("L")) // 8
    assert (
        compute_mean_error(
            images.convert_to_rgb(Image.fromarray(dark * np.uint16(257))), dark[..., None]
        )
        == 0
    )


def test_hot_pixel_does_not_darken_a_12_bit_image(photo):
    grey = np.asarray(photo.convert("L"))
    samples = grey * np.uint16(16)
    samples[0, 0] = 65535
    assert compute_mean_error(images.convert_to_rgb(Image.fromarray(samples)), grey[..., None]) < 1


@pytest.mark.parametrize(
    ("black", "white"), [(0, 1), (0, 1.01), (0, 3), (0, 255), (-1, 258), (0, 4095), (-1, 1)]
)
def test_float_ranges_are_recognized(black, white):
    ramp = np.linspace(0, 1, 400, dtype=np.float32).reshape(20, 20)
    Image.fromarray(black + (white - black) * ramp).save("a.tif")
    assert compute_mean_error(images.load_image(Path("a.tif")), 255 * ramp[..., None]) < 2


def test_colour_of_transparent_pixels_is_not_shown():
    red, blue = (
        images.convert_to_rgb(Image.new("RGBA", (2, 2), colour))
        for colour in ((255, 0, 0, 0), (0, 0, 255, 0))
    )
    assert compute_mean_error(red, blue) == 0


def test_bad_files_name_their_cause(photo):
    with pytest.raises(images.UnreadableImageError, match="No such file"):
        images.load_image(Path("a.jpg"))
    for content, cause in (
        (b"", "empty"),
        (b"%!PS-Adobe-3.0", "not an image"),
        (images.encode_image(photo, "JPEG")[:1500], "truncated"),
    ):
        Path("a.jpg").write_bytes(content)
        with pytest.raises(images.UnreadableImageError, match=cause):
            images.load_image(Path("a.jpg"))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "heic"])
def test_read_error_is_not_reported_as_damage(photo, suffix, monkeypatch):
    """pillow-heif turns the error into one that says that the file is not an image."""

    class FailingFile(io.FileIO):
        def read(self, size=-1):
            if size < 0 or self.tell() + size > 100:
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            return super().read(size)

    photo.save(f"a.{suffix}")
    with monkeypatch.context() as patch:
        patch.setattr("builtins.open", FailingFile)
        with pytest.raises(images.ImageAccessError, match="Input/output error"):
            images.load_image(Path(f"a.{suffix}"))


def test_absent_directory_is_not_reported_as_damage():
    with pytest.raises(images.ImageAccessError, match="No such file"):
        images.load_image(Path("unmounted/a.jpg"))


@pytest.mark.parametrize("decoder_error", [MemoryError(), OSError("broken data stream")])
def test_lack_of_memory_is_not_reported_as_damage(photo, decoder_error, monkeypatch):
    """libjpeg reports a failed allocation as a broken data stream."""

    def fail_to_load(self):
        raise decoder_error

    photo.save("a.jpg")
    monkeypatch.setattr(ImageFile.ImageFile, "load", fail_to_load)
    monkeypatch.setattr(images, "_DECODER_BYTES_PER_PIXEL", 2**46)
    with pytest.raises(MemoryError):
        images.load_image(Path("a.jpg"))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_300, 30_000])
def test_huge_image_is_rejected_before_decoding(monkeypatch, side):
    Path("huge.pgm").write_bytes(f"P5 {side} {side} 255 ".encode())
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda self: pytest.fail("decoded"))
    with pytest.raises(images.UnreadableImageError, match="over 150 megapixels"):
        images.load_image(Path("huge.pgm"))


def test_listing_skips_system_files_and_symlink_loops(tmp_path):
    create_files("B.JPG", "sub/a.png", ".DS_Store", "._B.JPG", "Thumbs.db")
    create_files("__MACOSX/x.jpg", "lost+found/x.jpg")
    Path("sub/loop").symlink_to(tmp_path)
    assert list(images.list_image_files(tmp_path)) == ["B.JPG", "sub/a.png"]
    assert list(images.list_image_files(tmp_path / "absent")) == []


def test_listing_skips_generated_images(tmp_path):
    generated = """runs/a/config.yaml runs/a/checkpoints/x runs/a/previews/parts.png previews/parts.png
        previews/epochs/parts-000.png reports/t/table.md reports/t/table.csv reports/t/figure.png
        cache/a/progress.json cache/a/record.bin cache/a/split-1/contact-sheet.png
        wandb/offline-run-1/files/media/a.png out/parts/.faceparts-predictions out/parts/a.png"""
    expected = ["runs/me.png", "shoot/previews/b.png"]
    create_files(*generated.split(), *expected)
    assert list(images.list_image_files(tmp_path)) == expected


def test_unlistable_directory_is_an_error(monkeypatch):
    """Permissions are simulated, since they do not apply to root."""
    create_files("data/a/1.png", "data/private/2.png")
    original_scandir = os.scandir

    def scandir(path):
        if str(path).endswith("private"):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
        return original_scandir(path)

    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(UserError, match="data/private: Permission denied"):
        list(images.list_files(Path("data")))
