import io
import zlib

import numpy as np
import pytest
from PIL import Image

from faceparts.io import png


def decode_png(content):
    Image.open(io.BytesIO(content)).verify()  # checks the chunks' CRCs
    return Image.open(io.BytesIO(content))


@pytest.mark.parametrize("shape", [(5, 7), (5, 7, 3), (1, 1)])
def test_pillow_decodes_the_same_pixels(shape):
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    np.testing.assert_array_equal(decode_png(png.encode_pixels(pixels)), pixels)


def test_labels_keep_their_position_and_palette():
    labels, palette = np.array([[1, 2, 0], [2, 2, 1]], np.uint8), bytes(range(9))
    image = decode_png(png.encode_labels(labels, (4, 1), (7, 5), palette))
    assert (image.mode, bytes(image.getpalette())) == ("P", palette)
    np.testing.assert_array_equal(image, np.pad(labels, ((1, 2), (4, 0))))


@pytest.mark.parametrize("top", [0, 70, 411, 997])
def test_large_label_image_has_a_valid_adler_checksum(top):
    labels = np.random.default_rng(0).integers(1, 3, (3, 900), np.uint8)
    content = png.encode_labels(labels, (50, top), (1000, 1000), bytes(9))
    # Pillow does not verify this checksum.
    scanlines = zlib.decompress(content[content.index(b"IDAT") + 4 : -16])
    assert len(scanlines) == 1000 * 1001
    np.testing.assert_array_equal(decode_png(content), np.pad(labels, ((top, 997 - top), (50, 50))))
