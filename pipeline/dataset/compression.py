"""gzip, as fast as it can be done without making shards much larger than zlib would."""

from collections.abc import Iterable, Iterator
from typing import Any

from isal import igzip, isal_zlib
from zlib_ng import zlib_ng

from pipeline.dataset.manifest import Compression

GZIP_MAGIC = b"\x1f\x8b\x08"
GZIP_ERRORS: Any = (EOFError, igzip.BadGzipFile, isal_zlib.error)

_ISAL_LEVEL = 2
_GZIP_WBITS = 31
_SAMPLE_BYTES = 64 << 10


def compress(
    chunks: Iterable[memoryview], compression: Compression
) -> Iterator[bytes | memoryview]:
    """The content of a file of these chunks."""
    if compression == "none":
        yield from chunks
        return
    compressor = None
    for data in chunks:
        compressor = compressor or _gzipper(data)
        yield compressor.compress(data)
    if compressor:
        yield compressor.flush()


def _gzipper(sample: memoryview) -> Any:
    """A compressor for data like this.

    ISA-L is four times as fast as zlib-ng, and its output usually a tenth larger. On very
    repetitive records it is a third larger, and there zlib-ng is fast too.
    """
    sample = sample[:_SAMPLE_BYTES]
    fast, small = isal_zlib.compress(sample, _ISAL_LEVEL), zlib_ng.compress(sample, 6)
    if len(fast) <= 1.18 * len(small):
        return isal_zlib.compressobj(_ISAL_LEVEL, wbits=_GZIP_WBITS)
    return zlib_ng.compressobj(4, wbits=_GZIP_WBITS)
