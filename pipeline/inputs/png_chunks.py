"""Checks a plain PNG and removes its metadata, without decoding the picture."""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from isal import isal_zlib
from zlib_ng import zlib_ng

START = b"\x89PNG\r\n\x1a\n"

_HEADER = struct.Struct(">16xII5s")
_GREY, _RGB = b"\x08\x00\x00\x00\x00", b"\x08\x02\x00\x00\x00"
"""Eight bits a sample, and not interlaced."""
_ERRORS: Any = (struct.error, zlib_ng.error)
_LAST_FILTER = 4
_MAX_SIDE = 4096
_IGNORED = (b"bKGD", b"cHRM", b"gAMA", b"iCCP", b"pHYs", b"sBIT", b"sRGB", b"tEXt", b"tIME")
"""No others, as those may make the picture transparent, turn it or animate it."""


def as_plain_rgb(data: bytes, size: int) -> tuple[bytes, int, int]:
    """The same picture with its height and width, if it needs no shrinking to `size`.

    Raises `ValueError` for a PNG that is damaged, or better left to Pillow.
    """
    try:
        width, height, form = _HEADER.unpack_from(data)
        shorter, longer = sorted((width, height))
        if form not in (_GREY, _RGB) or not 0 < shorter <= (size or shorter) or longer > _MAX_SIDE:
            raise ValueError("not a small, plain picture")
        stream = b"".join(_picture_data(data))
        rows = _inflated(stream, height, 1 + width * (3 if form == _RGB else 1))
    except _ERRORS as error:
        raise ValueError(error) from None
    if form == _GREY:  # Filters treat each channel alone, so filtered bytes repeat as pixels do.
        stream = isal_zlib.compress(rows.repeat(3, axis=1)[:, 2:].tobytes())
    chunks = b"IHDR" + struct.pack(">II", width, height) + _RGB, b"IDAT" + stream, b"IEND"
    return START + b"".join(map(_framed, chunks)), height, width


def _picture_data(data: bytes) -> Iterator[bytes]:
    start, kind = len(START), b""
    while kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", data, start)
        chunk = data[start + 4 : start + 8 + length]
        is_known = kind == b"IHDR" if start == len(START) else kind in (b"IDAT", b"IEND", *_IGNORED)
        may_turn = kind == b"tEXt" and chunk[4:].lower().startswith((b"exif", b"raw", b"xml"))
        if not is_known or may_turn or not data.startswith(_framed(chunk), start):
            raise ValueError(f"the chunk {kind!r} is damaged, or changes the picture")
        if kind == b"IDAT":
            yield chunk[4:]
        start += 12 + length


def _inflated(stream: bytes, height: int, row_bytes: int) -> np.ndarray:
    """The filtered rows, which must be all that the stream holds."""
    inflater = zlib_ng.decompressobj(wbits=0)  # Holds the stream to its own window, as libpng does.
    inflated = inflater.decompress(stream, height * row_bytes + 1)
    rows = np.frombuffer(inflated, np.uint8).reshape(height, row_bytes)
    if not inflater.eof or inflater.unused_data or rows[:, 0].max() > _LAST_FILTER:
        raise ValueError("the picture's data is damaged")
    return rows


def _framed(chunk: bytes) -> bytes:
    return struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib_ng.crc32(chunk))
