"""Reads a JPEG's orientation and removes its metadata, without decoding the picture."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress

START = b"\xff\xd8"
SEQUENTIAL = (0xC0, 0xC1)
PROGRESSIVE = 0xC2
ORIENTATION_TAG = 0x0112

_END, _SCAN, _EXIF, _COMMENT = 0xD9, 0xDA, 0xE1, 0xFE
_APPLICATION = range(0xE0, 0xF0)
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
# Within compressed data, 0xFF is followed by zero, by a restart marker or by more padding.
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_PLAIN_JFIF = b"\xff\xe0\x00\x10JFIF\x00\x01\x01\x00\x00\x01\x00\x01\x00\x00"


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Each segment's marker, start and end, up to the end of the first picture."""
    end = len(START)
    while (found := _MARKER.search(data, end)) and (marker := found[0][1]) != _END:
        end = found.end() + int.from_bytes(data[found.end() : found.end() + 2])
        yield marker, found.start(), end


def describe(data: bytes) -> tuple[int | None, int]:
    """The marker of the frame, which names the coding, and the EXIF orientation."""
    frame = orientation = None
    for marker, start, end in _segments(data):
        if marker == _SCAN:
            break
        if marker in _FRAMES:
            frame = marker
        elif marker == _EXIF and data.startswith(b"Exif\0", start + 4):
            orientation = orientation or _orientation(data[start + 10 : end])
    return frame, orientation or 1


def _orientation(tiff: bytes) -> int | None:
    order = "<" if tiff.startswith(b"II") else ">"
    with suppress(struct.error):  # Viewers show a photo with broken EXIF data as it is stored.
        [directory] = struct.unpack_from(f"{order}I", tiff, 4)
        [count] = struct.unpack_from(f"{order}H", tiff, directory)
        for entry in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(f"{order}HH", tiff, entry)
            if tag == ORIENTATION_TAG:
                return struct.unpack_from(order + ("H" if kind == 3 else "I"), tiff, entry + 8)[0]
    return None


def without_metadata(data: bytes) -> bytes:
    """The same YCbCr picture, with no EXIF, profile, comment, thumbnail or appended file."""
    view = memoryview(data)
    kept: list[bytes | memoryview] = [START, _PLAIN_JFIF]
    for marker, start, end in _segments(data):
        if marker == _SCAN:  # Its compressed data follows it.
            following = _MARKER.search(data, end)
            kept.append(view[start : following.start() if following else None])
        elif marker not in _APPLICATION and marker != _COMMENT:
            kept.append(view[start:end])
    return b"".join([*kept, b"\xff\xd9"])
