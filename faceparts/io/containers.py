"""Detects a truncated video file from the lengths that its container declares.

FFmpeg treats a premature end of file as the end of the stream, and then estimates the duration of
most formats from the remaining bytes, so its durations cannot reveal truncation. Declared lengths
are exact, and do not depend on the frame rate, an edit list or the length of the audio.

Each check reads headers only. Bytes that it does not recognize, such as the trailer that some cameras
append, end the check with no fault.
"""

import struct
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

_HEADER_SIZE = 32  # bytes; enough for every format's chunk header, but for Ogg's
_MP4_BOXES = (b"mdat", b"moof", b"moov")
_ASF_OBJECTS = (  # the GUIDs of the header and of the data
    bytes.fromhex("3026b2758e66cf11a6d900aa0062ce6c"),
    bytes.fromhex("3626b2758e66cf11a6d900aa0062ce6c"),
)
_FLV_SIZE_KEY = b"\x00\x08filesize\x00"  # precedes a big-endian double
_FLV_TAGS = (8, 9, 18)  # audio, video and script data
_SEGMENT, _CLUSTER = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"  # Matroska element ids
_OGG_FIRST_PAGE, _OGG_LAST_PAGE = 2, 4
_TS_SYNC_BYTE, _TS_PACKET_SIZE, _TS_STRIDES = 0x47, 188, (188, 192, 204)


def is_truncated(path: Path, format_name: str) -> bool:
    """Returns whether the file ends before its container says that it should.

    Args:
        path: A file that FFmpeg or Pillow has opened.
        format_name: FFmpeg's name of its demuxer. The result is False for MPEG program and
            elementary streams, where FFmpeg itself flags an incomplete packet or frame.
    """
    check = _CHECKS.get(format_name.split(",")[0])
    with path.open("rb") as stream:
        return check is not None and check(stream, path.stat().st_size)


def _read_at(stream: BinaryIO, offset: int, size: int = _HEADER_SIZE) -> bytes:
    stream.seek(offset)
    return stream.read(size)


def _is_mp4_truncated(stream: BinaryIO, file_size: int) -> bool:
    offset = 0
    while offset + 8 <= file_size:
        header = _read_at(stream, offset)
        size, box_type = int.from_bytes(header[:4]), header[4:8]
        if size == 1:
            size = int.from_bytes(header[8:16])
        if size < 8:  # 0 means that the box extends to the end of the file
            return False
        offset += size
        if offset > file_size:
            return box_type in _MP4_BOXES
        if box_type == b"moof" and offset + 8 > file_size:  # a fragment's header with no data
            return True
    return False


def _is_matroska_truncated(stream: BinaryIO, file_size: int) -> bool:
    offset = 0
    while offset < file_size:
        header = _read_at(stream, offset).ljust(_HEADER_SIZE, b"\x80")
        # The leading zeros of a variable-length integer give its length.
        id_length = 9 - header[0].bit_length()
        size_length = 9 - header[id_length].bit_length()
        if id_length > 4 or size_length > 8:
            return False
        element_id, unknown_size = header[:id_length], (1 << 7 * size_length) - 1
        size = int.from_bytes(header[id_length : id_length + size_length]) & unknown_size
        offset += id_length + size_length
        if size == unknown_size and element_id in (_SEGMENT, _CLUSTER):
            continue  # a live recording: check the element's children
        offset += size
        if element_id == _SEGMENT:
            break
    return offset > file_size


def _is_avi_truncated(stream: BinaryIO, file_size: int) -> bool:
    offset, is_streamed = 0, False
    while offset + 8 <= file_size:
        header = _read_at(stream, offset)
        chunk_id, size = header[:4], int.from_bytes(header[4:8], "little")
        if chunk_id != b"RIFF" and not (is_streamed and chunk_id.isalnum()):
            return False
        if chunk_id in (b"RIFF", b"LIST") and size in (0, 0xFFFFFFFF):
            offset, is_streamed = offset + 12, True  # written to a pipe: check the children
        elif offset + 8 + size > file_size:
            return True
        else:
            offset += 8 + size + size % 2
    return False


def _is_asf_truncated(stream: BinaryIO, file_size: int) -> bool:
    offset = 0
    for guid in _ASF_OBJECTS:
        header = _read_at(stream, offset)
        if header[:16] != guid:
            return False
        offset += int.from_bytes(header[16:24], "little")
        if offset > file_size:
            return True
    return False


def _is_flv_truncated(stream: BinaryIO, file_size: int) -> bool:
    # The metadata's size also reveals a file that ends exactly between two tags.
    declared_size = _read_at(stream, 0, 4096).partition(_FLV_SIZE_KEY)[2][:8]
    if len(declared_size) == 8 and struct.unpack(">d", declared_size)[0] > file_size:
        return True
    offset = int.from_bytes(_read_at(stream, 5, 4)) + 4
    while offset < file_size:
        header = _read_at(stream, offset)
        if header[0] not in _FLV_TAGS:
            return False
        offset += 11 + int.from_bytes(header[1:4])
        if offset > file_size:
            return True
        offset += 4  # the tag's size again, which some writers omit after the last tag
    return False


def _is_ogg_truncated(stream: BinaryIO, file_size: int) -> bool:
    offset, open_streams = 0, set()
    while (header := _read_at(stream, offset, 27 + 255)).startswith(b"OggS") and len(header) >= 27:
        flags, serial_number, segment_count = header[5], header[14:18], header[26]
        if flags & _OGG_FIRST_PAGE:
            open_streams.add(serial_number)
        if flags & _OGG_LAST_PAGE:
            open_streams.discard(serial_number)
        offset += 27 + segment_count + sum(header[27 : 27 + segment_count])
    return offset > file_size or bool(open_streams)


def _is_transport_stream_truncated(stream: BinaryIO, file_size: int) -> bool:
    head = _read_at(stream, 0, 8 * max(_TS_STRIDES))
    for stride in _TS_STRIDES:
        for start in range(stride):
            if set(head[start::stride]) == {_TS_SYNC_BYTE}:
                last_start = start + (file_size - 1 - start) // stride * stride
                packet = _read_at(stream, last_start, _TS_PACKET_SIZE)
                return packet[0] == _TS_SYNC_BYTE and len(packet) < _TS_PACKET_SIZE
    return False


def _is_gif_truncated(stream: BinaryIO, file_size: int) -> bool:
    def get_palette_size(flags: int) -> int:
        return 3 << (flags & 7) + 1 if flags & 0x80 else 0

    offset, ends_with_image = 13 + get_palette_size(_read_at(stream, 10)[0]), False
    while (header := _read_at(stream, offset)).startswith((b"!", b",")):
        ends_with_image = header.startswith(b",")
        offset += 11 + get_palette_size(sum(header[9:10])) if ends_with_image else 2
        while (block_size := _read_at(stream, offset, 1)) != b"\0":
            if not block_size:
                return True
            offset += 1 + block_size[0]
        offset += 1
    # Some writers omit the trailer, so a file may end after a complete image.
    return offset >= file_size and not ends_with_image


_CHECKS: dict[str, Callable[[BinaryIO, int], bool]] = {
    "mov": _is_mp4_truncated,
    "matroska": _is_matroska_truncated,
    "avi": _is_avi_truncated,
    "asf": _is_asf_truncated,
    "flv": _is_flv_truncated,
    "ogg": _is_ogg_truncated,
    "mpegts": _is_transport_stream_truncated,
    "gif": _is_gif_truncated,
}
