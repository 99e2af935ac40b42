"""Decodes every format but the usual JPEG, in any colour mode, to 8-bit RGB over white."""

import functools
import io
import math
import warnings
from dataclasses import dataclass
from typing import cast

import numpy as np
from PIL import Image, UnidentifiedImageError

from pipeline.errors import BadRecord
from pipeline.inputs import image_limits
from pipeline.inputs.jpeg_segments import ORIENTATION_TAG

# Pillow knows more, but some of those run other programs, and none is a photo.
_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000")
_LOSSY = ("JPEG", "MPO", "HEIF", "AVIF", "JPEG2000")
_STRIP_PIXELS = 4_000_000
_UNREADABLE = {
    (b"\x89PNG",): "damaged image: a PNG with a broken header",
    (b"\xff\xd8",): "damaged or unsupported image: a JPEG with a broken header, or 12-bit samples",
    (b"II*", b"MM\0*"): "damaged or unsupported image: a TIFF, perhaps of floats or five channels",
    (b"version https://git-lfs",): "not an image: it is a Git LFS pointer; run `git lfs pull`",
}

Image.MAX_IMAGE_PIXELS = None  # Ours are checked instead, before any pixel is decoded.


@dataclass(frozen=True)
class Decoded:
    pixels: np.ndarray
    scale: int
    """How many times smaller `pixels` is than the image. Plenty remains for the size asked."""
    width: int
    height: int
    orientation: int
    is_lossless: bool


def decode(data: bytes, size: int) -> Decoded:
    try:
        with warnings.catch_warnings(action="ignore"):
            return _decode(data, size)
    except (BadRecord, MemoryError):
        raise
    except UnidentifiedImageError:
        raise BadRecord(_why_unknown(data)) from None
    except Exception as error:  # Decoders raise all sorts, and nothing here does I/O.
        raise BadRecord(f"damaged image: {error}".strip()) from None


def _decode(data: bytes, size: int) -> Decoded:
    image = _open(data)
    scale = max(1, min(image.size) // (4 * size)) if size else 1
    image_limits.check_pixels(*image.size, _limit(image.format, scale))
    if image.format == "PNG":
        image.verify()  # Decoding alone skips the checksums of the pixel data.
        image = _open(data)
    image.load()
    is_lossy = image.format in _LOSSY or (image.format == "WEBP" and b"VP8L" not in data[:1024])
    return Decoded(_pixels(image, scale), scale, *image.size, _orientation(image), not is_lossy)


def _limit(kind: str | None, scale: int) -> int:
    if kind in ("WEBP", "JPEG2000"):
        return image_limits.MAX_PIXELS_COPIED
    if scale > 1 and kind in ("PNG", "GIF", "BMP", "PPM"):
        return image_limits.MAX_PIXELS_REDUCED
    return image_limits.MAX_PIXELS


def _pixels(image: Image.Image, scale: int) -> np.ndarray:
    """Converts and reduces by strips, which keeps a huge picture in memory only once."""
    width, height = image.size
    white = _white_level(image)
    pixels = np.empty((math.ceil(height / scale), math.ceil(width / scale), 3), np.uint8)
    rows = scale * max(1, _STRIP_PIXELS // (width * scale))
    for top in range(0, height, rows):
        strip = _to_rgb(image.crop((0, top, width, min(top + rows, height))), white)
        pixels[top // scale : (top + rows) // scale] = np.asarray(strip.reduce(scale))
    return pixels


def _open(data: bytes) -> Image.Image:
    formats = (*_FORMATS, _heif()) if data[4:8] == b"ftyp" else _FORMATS
    return Image.open(io.BytesIO(data), formats=formats)


@functools.cache
def _heif() -> str:
    import pillow_heif

    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, decode_threads=1)
    return "HEIF"


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ORIENTATION_TAG, 1))
    except Exception:  # Viewers show a picture with broken EXIF data as it is stored.
        return 1


def _white_level(image: Image.Image) -> float | None:
    """The value of white in a grey image of more than 8 bits, which Pillow would only clip."""
    if image.mode.startswith("I;16"):
        return 65535
    if image.mode not in ("I", "F"):
        return None
    low, high = cast(tuple[float, float], image.getextrema())
    white = 1 if image.mode == "F" else 65535
    if not 0 <= low <= high <= white:
        raise BadRecord(f"unsupported image: its values run from {low} to {high}, not 0 to {white}")
    return white


def _to_rgb(image: Image.Image, white: float | None) -> Image.Image:
    if white:
        values = np.asarray(image)
        grey = np.rint(values * (255 / white)).astype(np.uint8)
        grey[values == image.info.get("transparency", -1)] = 255
        image = Image.fromarray(grey)
    if not image.has_transparency_data:
        return image.convert("RGB")
    image = image.convert("RGBA")
    page = Image.new("RGB", image.size, "white")
    page.paste(image, mask=image)
    return page


def _why_unknown(data: bytes) -> str:
    if data.lstrip().startswith(b"<"):
        return "not an image: it is HTML or XML, perhaps a saved error page"
    if data[4:8] == b"ftyp":
        return "damaged or unsupported image: a broken HEIC or AVIF, or a video"
    for start, reason in _UNREADABLE.items():
        if data.startswith(start):
            return reason
    return f"not an image in a format that we read: it starts with {data[:12]!r}"
