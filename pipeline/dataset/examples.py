"""Arrow columns to serialized `tf.train.Example`s, a whole batch at a time.

All the bytes that protobuf puts around a value follow from the value's length. So we build each
distinct prefix once and let Arrow join prefixes and values. Unlike tfx_bsl's encoder, this keeps
the features in one order, which makes shards repeatable and a quarter smaller once compressed.
"""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Each is a field number and the wire type for a value that is led by its length.
_FIRST, _SECOND, _THIRD = b"\x0a", b"\x12", b"\x1a"


def by_length(lengths: pa.Array, prefix: Callable[[int], bytes]) -> pa.Array:
    """`prefix(length)` for each of the lengths, and null for null."""
    coded = lengths.dictionary_encode()
    return pa.array(map(prefix, coded.dictionary.to_pylist()), pa.binary()).take(coded.indices)


def concatenate(*parts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, b"", null_handling="replace")


def encode(batch: pa.RecordBatch) -> pa.Array:
    """One Example for each row. Columns hold int64, float32 or bytes, or lists of those.

    A null or an empty list leaves the feature out, so that `FixedLenFeature` uses its default.
    """
    parts = []
    sizes = np.zeros(batch.num_rows, np.int64)
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if column.null_count == len(column):
            continue
        tags, payload = _payload(column)
        lengths = pc.binary_length(payload)
        prefixes = by_length(lengths, partial(_entry_prefix, name.encode(), tags))
        sizes += pc.add(lengths, pc.binary_length(prefixes)).fill_null(0).to_numpy()
        parts += [prefixes, payload]
    return concatenate(by_length(pa.array(sizes), partial(_prefix, _FIRST)), *parts)


def _payload(column: pa.Array) -> tuple[bytes, pa.Array]:
    """Each row's innermost bytes, and the tags of the fields that lead to them from a Feature."""
    is_list = pa.types.is_list(column.type)
    values = column.flatten() if is_list else column
    if pa.types.is_int64(values.type):
        tags, items = _THIRD + _FIRST, _varints(values.fill_null(0).to_numpy())
    elif pa.types.is_float32(values.type):
        data = values.fill_null(0).to_numpy()
        tags, items = _SECOND + _FIRST, _binary(data, np.arange(len(data) + 1) * 4)
    elif is_list:
        prefixes = by_length(pc.binary_length(values), partial(_prefix, _FIRST))
        tags, items = _FIRST, concatenate(prefixes, values)
    else:
        return _FIRST + _FIRST, values

    counts = pc.list_value_length(column).fill_null(0) if is_list else column.is_valid()
    present = counts.to_numpy(zero_copy_only=False) > 0
    if is_list:
        starts = np.frombuffer(items.buffers()[1], np.int32, len(items) + 1)
        items = _binary(items.buffers()[2], starts[np.append(0, np.cumsum(counts))])
    return tags, items if present.all() else pc.if_else(present, items, None)


def _binary(data: np.ndarray | pa.Buffer, starts: np.ndarray) -> pa.Array:
    buffers = [None, pa.py_buffer(starts.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(starts) - 1, buffers)


def _varints(numbers: np.ndarray) -> pa.Array:
    rest = numbers.view(np.uint64)
    width = len(_varint(int(rest.max(initial=0))))
    digits = np.empty((len(rest), width), np.uint8)
    sizes = np.ones(len(rest), np.int32)
    for place in range(width):
        more = rest > 127
        digits[:, place] = rest.astype(np.uint8) | (more.view(np.uint8) << 7)
        sizes += more
        rest = rest >> np.uint64(7)
    return _binary(digits[np.arange(width) < sizes[:, None]], np.append(0, np.cumsum(sizes)))


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


@lru_cache(1 << 15)
def _prefix(tags: bytes, length: int) -> bytes:
    """What precedes `length` bytes that are nested in the fields `tags`, the outermost first."""
    prefix = b""
    for tag in reversed(tags):
        prefix = bytes([tag]) + _varint(length + len(prefix)) + prefix
    return prefix


@lru_cache(1 << 16)
def _entry_prefix(name: bytes, tags: bytes, length: int) -> bytes:
    """What precedes a payload in one entry of the map of features."""
    entry = _prefix(_FIRST, len(name)) + name + _prefix(_SECOND + tags, length)
    return _prefix(_FIRST, len(entry) + length) + entry
