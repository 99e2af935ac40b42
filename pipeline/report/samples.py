"""The first records of shards, and their values as a person wants to see them."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pipeline.dataset import parsed, tfrecord
from pipeline.errors import BadRecord, Failure

_CHUNK_BYTES = 1 << 20
_MAX_FILES = 4
_MAX_BYTES = 16 << 20
_SIGNATURES = {b"\xff\xd8\xff": "JPEG", b"\x89PNG": "PNG"}


def heads(paths: Sequence[str], count: int) -> Iterator[parsed.Record]:
    """Up to `count` records, from the starts of a few of the files and within a few megabytes.

    Our shards are shuffled, so these are a fair sample.
    """
    chosen = paths[:: max(1, math.ceil(len(paths) / _MAX_FILES))]
    for index, path in enumerate(chosen):
        share, size = math.ceil(count / (len(chosen) - index)), 0
        records = itertools.chain.from_iterable(tfrecord.read(path, _CHUNK_BYTES))
        for number, record in enumerate(itertools.islice(records, share), 1):
            try:
                yield parsed.parse(record)
            except BadRecord as error:
                raise Failure(f"Record {number} of {path} is {error}.") from None
            count -= 1
            size += len(record)
            if size > _MAX_BYTES / len(chosen):
                break


def plain(value: bytes | float | int) -> str | float | int:
    """A value that JSON can hold. Bytes that are not text are described instead."""
    if isinstance(value, float):  # The shortest spelling of the float32: 0.1, not 0.10000000149.
        return float(str(np.float32(value))) if math.isfinite(value) else str(value)
    if isinstance(value, int):
        return value
    try:
        return value.decode()
    except UnicodeDecodeError:
        kind = next(
            (kind for start, kind in _SIGNATURES.items() if value.startswith(start)), "binary"
        )
        return f"<{kind}, {len(value):,} bytes>"


def brief(values: Sequence[Any], width: int = 100) -> str:
    """Plain values on one line, cut to `width` characters."""
    line = ", ".join(str(value)[:width] for value in values[:width])
    if len(line) >= width:
        line = line[: width - 1] + "…" + (f" ({len(values):,} values)" if len(values) > 1 else "")
    return line
