"""The largest images that we decode. Each bound keeps a worker under 1 GB."""

from pipeline.errors import BadRecord

MAX_IMAGE_BYTES = 256 << 20
MAX_SIDE = 65_500
"""JPEG's own limit."""
MAX_PIXELS = 64_000_000
MAX_PIXELS_REDUCED = 120_000_000
"""For a picture that is whole in memory only once, and is reduced from there."""
MAX_PIXELS_STREAMED = 256_000_000
"""For a JPEG that is decoded at reduced scale in one pass, and so is never whole in memory."""
MAX_PIXELS_COPIED = 36_000_000
"""For WebP and JPEG 2000, whose decoders take 16 bytes a pixel."""


def check_bytes(size: int) -> None:
    if size > MAX_IMAGE_BYTES:
        raise BadRecord(f"too large: the limit for an image is {MAX_IMAGE_BYTES >> 20} MiB")


def check_pixels(width: int, height: int, limit: int) -> None:
    if width * height > limit or max(width, height) > MAX_SIDE:
        raise BadRecord(
            f"too many pixels: {width} x {height}, where the limit for such an image is "
            f"{limit:,} in all and {MAX_SIDE:,} a side"
        )
