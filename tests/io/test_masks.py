import errno

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter
from skimage.data import astronaut

from faceparts.errors import UserError
from faceparts.io import images, masks

OVAL = (28, 16, 100, 116)


def draw_oval(inside, outside=0, mode="L", outline=None, lower_half=None):
    mask = Image.new(mode, (128, 128), outside)
    draw = ImageDraw.Draw(mask)
    draw.ellipse(OVAL, inside)
    if lower_half:
        draw.chord(OVAL, 20, 160, lower_half)
    if outline:
        draw.ellipse((26, 14, 102, 118), outline=outline, width=4)
    return mask


def set_palette(mask, *colours, **info):
    mask.putpalette([*colours, *[0] * (765 - len(colours)), 224, 224, 192])
    mask.info |= info
    return mask


EXPECTED = np.asarray(draw_oval(1)) > 0
WHITE, BLACK, RED = (255,) * 3, (0,) * 3, (128, 0, 0)
ENCODINGS = {
    "0-1.png": draw_oval(1),
    "0-1.gif": draw_oval(1),
    "0-255.png": draw_oval(255),
    "0-255.gif": draw_oval(255),
    "0-255.jpg": draw_oval(255),
    "bits.png": draw_oval(1, mode="1"),
    "classes.png": draw_oval(1, lower_half=18),
    "classes from one.png": draw_oval(2, 1, lower_half=3),
    "spaced greys.png": draw_oval(60, lower_half=255),
    "spaced greys.gif": draw_oval(85, lower_half=255),
    "spaced greys.jpg": draw_oval(80, lower_half=240),
    "colours.png": draw_oval((0, 0, 90), BLACK, "RGB", lower_half=WHITE),
    "colours on white.png": draw_oval(RED, WHITE, "RGB", lower_half=(0, 90, 0)),
    "black on white.png": draw_oval(0, 255),
    "black on white.jpg": draw_oval(0, 255),
    "white first in the palette.png": set_palette(draw_oval(0, 1, "P"), *WHITE, *BLACK),
    "white first in the palette.gif": set_palette(draw_oval(0, 1, "P"), *WHITE, *BLACK),
    "white background in the palette.png": set_palette(draw_oval(1, 0, "P"), *WHITE, *RED),
    "blank palette.png": set_palette(draw_oval(1, 0, "P")),
    "transparent background.gif": set_palette(draw_oval(0, 1, "P"), *BLACK, *RED, transparency=1),
    "void.png": draw_oval(1, outline=255),
    "void in colour mode.png": draw_oval(1, outline=255).convert("RGB"),
    "void in a palette.png": set_palette(draw_oval(1, 0, "P", outline=255), *BLACK, *RED),
    "alpha.png": draw_oval((0, 0, 0, 255), (90, 90, 90, 0), "RGBA"),
    "uniformly translucent.png": draw_oval((*WHITE, 128), (*BLACK, 128), "RGBA"),
    "smoothed.png": draw_oval(255)
    .resize((256, 256), 0)
    .transform((256, 256), 0, (1, 0, 1, 0, 1, 0))
    .reduce(2),
    "soft.png": draw_oval(255).filter(ImageFilter.GaussianBlur(3)),
    "sixteen bits.png": Image.fromarray(EXPECTED.astype(np.uint16) * 65535),
    "floats.tif": Image.fromarray(
        np.asarray(draw_oval(255).filter(ImageFilter.GaussianBlur(2)), "f4") / 255
    ),
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_mask_encoding_gives_the_foreground(tmp_path, name):
    ENCODINGS[name].save(tmp_path / name)
    actual = np.asarray(masks.load_mask(tmp_path / name)) == 255
    assert (actual & EXPECTED).sum() / (actual | EXPECTED).sum() > 0.97
    assert masks.looks_like_mask(tmp_path / name, has_mask_name=True)


def test_mask_that_fills_the_frame_is_not_inverted(tmp_path):
    for hole in ((0, 0, 10, 10), (55, 80, 70, 90)):
        mask = Image.new("L", (128, 128), 255)
        ImageDraw.Draw(mask).rectangle(hole, 0)
        mask.save(tmp_path / "mask.png")
        assert masks.load_mask(tmp_path / "mask.png").tobytes() == mask.tobytes()


def test_empty_mask_error_names_the_file(tmp_path):
    draw_oval(0).save(tmp_path / "black.png")
    with pytest.raises(UserError, match=r"black\.png is empty"):
        masks.load_mask(tmp_path / "black.png")


def test_read_error_is_not_a_verdict_on_the_mask(tmp_path, monkeypatch):
    def fail_to_open(*args, **kwargs):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(Image, "open", fail_to_open)
    with pytest.raises(images.ImageAccessError):
        masks.looks_like_mask(tmp_path / "mask.png", has_mask_name=True)


def test_photo_does_not_look_like_a_mask(tmp_path):
    Image.fromarray(astronaut()).save(tmp_path / "photo.jpg")
    assert not masks.looks_like_mask(tmp_path / "photo.jpg", has_mask_name=True)


@pytest.mark.parametrize(
    "image",
    [
        draw_oval(1, lower_half=2),
        draw_oval(1, lower_half=2, outline=255),
        draw_oval(100, lower_half=255),
        set_palette(draw_oval(1, 0, "P", lower_half=2), *WHITE, *RED, *RED),
        set_palette(draw_oval(0, 1, "P", lower_half=2), *WHITE, *BLACK, *RED),
        draw_oval((*RED, 255), (*WHITE, 0), "RGBA", lower_half=(*WHITE, 255)),
    ],
)
def test_label_image_has_distinct_parts_and_background_zero(tmp_path, image):
    image.save(tmp_path / "parts.png")
    parts = masks.load_parts(tmp_path / "parts.png")
    assert (len(np.unique(parts)), parts[0, 0]) == (3, 0)
