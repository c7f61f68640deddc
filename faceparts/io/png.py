"""A PNG encoder for `predict`'s outputs.

It precompresses the background of a sparse label image. For one face in a 12 MP photo it needs
0.6 ms of CPU time where Pillow's fastest level needs 50 ms, which is more than the rest of the
work on that face.
"""

import struct
from functools import cache

import numpy as np
from isal import isal_zlib

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_BIT_DEPTH = 8
_GREY, _RGB, _INDEXED = 0, 2, 3  # colour types
_ZLIB_HEADER, _EMPTY_FINAL_BLOCK = b"\x78\x01", b"\x03\x00"
_ADLER_MODULUS = 65521
_ZERO_RUN_LENGTH = 2**17  # bytes of background that are compressed once for all files


def encode_pixels(pixels: np.ndarray) -> bytes:
    """Encodes [H, W] grey or [H, W, 3] RGB uint8 pixels."""
    height, width = pixels.shape[:2]
    scanlines = np.zeros((height, 1 + pixels[0].size), np.uint8)  # each starts with filter type 0
    scanlines[:, 1:] = pixels.reshape(height, -1)
    colour_type = _GREY if pixels.ndim == 2 else _RGB
    data = isal_zlib.compress(scanlines.data, 1)
    return _assemble_file((width, height), colour_type, {b"IDAT": data})


def encode_labels(
    labels: np.ndarray, corner: tuple[int, int], size: tuple[int, int], palette: bytes
) -> bytes:
    """Encodes a palette image that is zero outside one patch.

    Args:
        labels: The [h, w] uint8 patch.
        corner: The patch's left and top in the image.
        size: The image's width and height.
        palette: The red, green and blue of each label.
    """
    (left, top), (width, height) = corner, size
    scanlines = np.zeros((len(labels), 1 + width), np.uint8)  # each starts with filter type 0
    scanlines[:, 1 + left : 1 + left + labels.shape[1]] = labels
    bytes_above, bytes_below = top * (1 + width), (height - top - len(labels)) * (1 + width)
    data = _compress_with_padding(scanlines, bytes_above, bytes_below)
    return _assemble_file(size, _INDEXED, {b"PLTE": palette, b"IDAT": data})


def _compress_with_padding(scanlines: np.ndarray, zeros_before: int, zeros_after: int) -> bytes:
    """Returns a zlib stream (RFC 1950) of `scanlines` between two runs of zero bytes."""
    leading_runs, zeros_before = divmod(zeros_before, _ZERO_RUN_LENGTH)
    trailing_runs, zeros_after = divmod(zeros_after, _ZERO_RUN_LENGTH)
    middle = b"".join([bytes(zeros_before), scanlines.data, bytes(zeros_after)])
    # Adler-32 is two sums, a and b. A zero byte leaves a unchanged, and adds a to b.
    sum_b, sum_a = divmod(isal_zlib.adler32(middle), 2**16)
    sum_b = (sum_b + _ZERO_RUN_LENGTH * (leading_runs + trailing_runs * sum_a)) % _ADLER_MODULUS
    zero_run = _deflate_zero_run()
    blocks = leading_runs * zero_run, _deflate_blocks(middle), trailing_runs * zero_run
    return b"".join([_ZLIB_HEADER, *blocks, _EMPTY_FINAL_BLOCK, struct.pack(">HH", sum_b, sum_a)])


def _deflate_blocks(data: bytes) -> bytes:
    """Returns self-contained deflate blocks, which can be concatenated with others."""
    compressor = isal_zlib.compressobj(1, wbits=-isal_zlib.MAX_WBITS)
    return compressor.compress(data) + compressor.flush(isal_zlib.Z_FULL_FLUSH)


@cache
def _deflate_zero_run() -> bytes:
    return _deflate_blocks(bytes(_ZERO_RUN_LENGTH))


def _assemble_file(size: tuple[int, int], colour_type: int, chunks: dict[bytes, bytes]) -> bytes:
    header = struct.pack(">IIBBBBB", *size, _BIT_DEPTH, colour_type, 0, 0, 0)
    return _SIGNATURE + b"".join(
        len(data).to_bytes(4) + chunk_type + data + isal_zlib.crc32(chunk_type + data).to_bytes(4)
        for chunk_type, data in {b"IHDR": header, **chunks, b"IEND": b""}.items()
    )
