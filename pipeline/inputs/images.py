"""Any image file to an upright 8-bit RGB picture, shrunk, and free of metadata."""

import gzip
import io
import math
import re
import zlib
from contextlib import suppress
from typing import Literal, NamedTuple

import cv2
import numpy as np
import simplejpeg

from pipeline.errors import BadRecord
from pipeline.inputs import image_limits, jpeg_segments, png_chunks
from pipeline.inputs.image_limits import MAX_IMAGE_BYTES

cv2.setNumThreads(0)  # The runner already has a worker on each core.

_DAMAGE = re.compile(r"premature end|bad huffman|bad arithmetic|instead of RST", re.IGNORECASE)
"""libjpeg's warnings that mean lost pixels. Others, such as stray padding, are harmless."""

_TRANSPOSED = (5, 6, 7, 8)
_FLIP_CODES = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}
"""For each EXIF orientation, the `cv2.flip` that follows any transposition."""


class Picture(NamedTuple):
    encoded: bytes
    format: Literal["jpeg", "png"]
    height: int
    width: int


def prepare(data: bytes, size: int) -> Picture:
    """Shrinks the shorter side to `size` (0 keeps it). Raises `BadRecord` for what is no image."""
    if data.startswith(b"\x1f\x8b"):
        data = _gunzip(data)
    if not data:
        raise BadRecord("empty file")
    image_limits.check_bytes(len(data))
    if data.startswith(jpeg_segments.START):
        try:
            return _prepare_jpeg(data, size)
        except ValueError as error:
            if _DAMAGE.search(str(error)):
                raise BadRecord(f"damaged image: {error}") from None
    elif data.startswith(png_chunks.START):
        with suppress(ValueError):
            encoded, height, width = png_chunks.as_plain_rgb(data, size)
            return Picture(encoded, "png", height, width)

    from pipeline.inputs import image_formats  # Most runs never need Pillow.

    image = image_formats.decode(data, size)
    target = _target(image.width, image.height, size)
    if target != (image.width, image.height):
        extent = image.width / image.scale, image.height / image.scale
        return _shrunk(image.pixels, extent, target, image.orientation)
    return _unshrunk(image.pixels, image.orientation, image.is_lossless)


def _gunzip(data: bytes) -> bytes:
    """An object stored with `Content-Encoding: gzip` reaches us compressed."""
    try:
        return gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_IMAGE_BYTES + 1)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise BadRecord(f"damaged gzip: {error}") from None


def _prepare_jpeg(data: bytes, size: int) -> Picture:
    """The fast path. Raises `ValueError` for a JPEG that is damaged, or better left to Pillow."""
    height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    if colours in ("CMYK", "YCCK"):
        image_limits.check_pixels(width, height, image_limits.MAX_PIXELS)
        _check_decodes(data, "CMYK")
        raise ValueError("only Pillow knows when the inks are stored inverted")
    coding, orientation = jpeg_segments.describe(data)
    target = _target(width, height, size)
    # libjpeg has fast code for these three scales only. In tiny pictures they round alike.
    scale = next((n for n in (8, 4, 2) if size and min(width, height) >= n * max(size, 8)), 1)
    image_limits.check_pixels(width, height, _jpeg_limit(coding, scale))
    if target != (width, height):
        pixels = simplejpeg.decode_jpeg(
            data, min_height=math.ceil(height / scale), min_width=math.ceil(width / scale)
        )
        return _shrunk(pixels, (width / scale, height / scale), target, orientation)
    is_portable = coding in (*jpeg_segments.SEQUENTIAL, jpeg_segments.PROGRESSIVE)
    if is_portable and colours == "YCbCr" and orientation not in range(2, 9):
        _check_decodes(data, "GRAY")
        return Picture(jpeg_segments.without_metadata(data), "jpeg", height, width)
    return _unshrunk(simplejpeg.decode_jpeg(data), orientation, is_lossless=False)


def _jpeg_limit(coding: int | None, scale: int) -> int:
    if scale == 1:
        return image_limits.MAX_PIXELS
    is_one_pass = coding in jpeg_segments.SEQUENTIAL
    return image_limits.MAX_PIXELS_STREAMED if is_one_pass else image_limits.MAX_PIXELS_REDUCED


def _check_decodes(data: bytes, colours: str) -> None:
    """At the smallest scale, libjpeg still reads every coefficient but makes few pixels."""
    simplejpeg.decode_jpeg(data, colours, min_height=1, min_width=1)


def _target(width: int, height: int, size: int) -> tuple[int, int]:
    shorter = min(width, height)
    if not size or shorter <= size:
        return width, height
    return round(width * size / shorter), round(height * size / shorter)


def _shrunk(
    pixels: np.ndarray, extent: tuple[float, float], target: tuple[int, int], orientation: int
) -> Picture:
    """`extent` is the picture's exact width and height in `pixels`.

    A reduced decode rounds its size up, and stretching that over the target costs up to 2 dB.
    """
    fx, fy = target[0] / extent[0], target[1] / extent[1]
    # Averaging areas is five times slower, and truer only once interpolation starts to alias.
    method = cv2.INTER_CUBIC if fx > 0.85 else cv2.INTER_LINEAR if fx > 0.66 else cv2.INTER_AREA
    pixels = cv2.resize(pixels, None, fx=fx, fy=fy, interpolation=method)
    pixels = _upright(np.ascontiguousarray(pixels[: target[1], : target[0]]), orientation)
    encoded = simplejpeg.encode_jpeg(pixels, quality=90, colorsubsampling="420")
    return Picture(encoded, "jpeg", *pixels.shape[:2])


def _unshrunk(pixels: np.ndarray, orientation: int, is_lossless: bool) -> Picture:
    """A picture that keeps its size loses as little as it can."""
    pixels = _upright(pixels, orientation)
    if is_lossless:
        _, png = cv2.imencode(".png", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
        return Picture(png.tobytes(), "png", *pixels.shape[:2])
    encoded = simplejpeg.encode_jpeg(pixels, quality=95, colorsubsampling="444")
    return Picture(encoded, "jpeg", *pixels.shape[:2])


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in _TRANSPOSED:
        pixels = cv2.transpose(pixels)
    return cv2.flip(pixels, _FLIP_CODES[orientation]) if orientation in _FLIP_CODES else pixels
