"""Finding the records in JSON of any layout, without parsing them or holding the whole.

Only quotes and brackets are looked at. The records come out as raw bytes, so one that is broken is
rejected alone, by the same parser that reads lines.
"""

import json
import re
from collections.abc import Iterable, Iterator

import numpy as np

from pipeline.errors import FileFault, suggest
from pipeline.inputs import ranges

FILLER = b" \t\r\n,\x1e"
"""What may lie between records. 0x1E leads each record of a JSON text sequence."""

_QUOTE, _OPEN_ARRAY, _OPEN_OBJECT = b'"[{'
_IS_SYNTAX = bytes(byte in b'"[]{}' for byte in range(256))
_SCALAR = re.compile(rb'"(?:[^"\\]|\\.)*+"|[^,\s][^,\n]*')
_LAST_KEY = re.compile(rb'("(?:[^"\\]|\\.)*+")(\s*:\s*\Z)?')


class _Brackets:
    """Finds the brackets that are outside strings, one chunk after another."""

    def __init__(self, deepest: int) -> None:
        self._deepest = deepest
        self._escaped = False
        self.in_string = False
        self.depth = 0

    def find(self, chunk: bytes) -> Iterable[tuple[int, int, int]]:
        """The offset, byte and depth of each that is not too deep. A pair has the same depth."""
        if self._escaped:
            chunk = b"_" + chunk[1:]
        if b"\\" in chunk:
            chunk = chunk.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._escaped = chunk.endswith(b"\\")

        offsets = np.flatnonzero(np.frombuffer(chunk.translate(_IS_SYNTAX), bool))
        found = np.frombuffer(chunk, np.uint8)[offsets]
        quotes = found == _QUOTE
        quoted = np.logical_xor.accumulate(np.append(self.in_string, quotes))
        outside = ~(quotes | quoted[1:])
        offsets, found = offsets[outside], found[outside]
        opens = (found == _OPEN_ARRAY) | (found == _OPEN_OBJECT)
        depths = np.cumsum(np.append(self.depth, np.where(opens, 1, -1)))
        self.in_string, self.depth = bool(quoted[-1]), int(depths[-1])
        depths = depths[1:] - opens
        near = depths <= self._deepest
        return zip(offsets[near].tolist(), found[near].tolist(), depths[near].tolist(), strict=True)


def scan(path: str, text: Iterable[bytes], records: str | None) -> Iterator[list[bytes]]:
    """The records, in batches: the elements of the arrays at the dotted path `records`.

    With no such path, they are the top-level objects and the elements of top-level arrays.
    """
    keys = records.split(".") if records else []
    brackets = _Brackets(deepest=len(keys) + 1)
    seen: set[str] = set()
    held, count = b"", 0
    inside: int | None = None  # The depth of the record, or of the unwanted value, that we are in.
    is_record = in_array = found_array = False

    for chunk in filter(None, text):
        data, start, batch = held + chunk, 0, []
        for offset, bracket, depth in brackets.find(chunk):
            offset += len(held)
            if inside is not None:
                if depth == inside:
                    if is_record:
                        batch.append(data[start : offset + 1])
                    inside, start = None, offset + 1
                continue

            gap, start = data[start:offset], offset + 1
            among_records = in_array or not keys
            if among_records and gap.strip(FILLER):
                batch += _SCALAR.findall(gap)
            if bracket not in (_OPEN_ARRAY, _OPEN_OBJECT):
                if depth < 0 or (bracket == ord("]")) != in_array:
                    raise _broken(path, count + len(batch), "has a bracket that closes nothing")
                in_array = False
            elif in_array or (among_records and bracket == _OPEN_OBJECT):
                inside, is_record, start = depth, True, offset
            else:
                trail = [*keys[: depth - 1], _last_key(gap)] if depth else []
                if len(seen) < 100:
                    seen.add(".".join(trail))
                if trail == keys and bracket == _OPEN_ARRAY:
                    in_array = found_array = True
                elif trail == keys or trail != keys[:depth] or bracket == _OPEN_ARRAY:
                    inside, is_record = depth, False

        held = data[start:] if inside is None or is_record else b""
        if len(held) > ranges.MAX_RECORD_BYTES:
            raise ranges.too_long(path, held)
        count += len(batch)
        yield batch

    if brackets.depth or brackets.in_string:
        raise _broken(path, count, "never closes: it was cut short, or lacks a bracket or a quote")
    if keys and not found_array:
        near = suggest(str(records), seen - {records})
        raise FileFault(f"{path} has no array at --records {records!r}.{near}")
    if not keys:
        yield _SCALAR.findall(held.strip(FILLER))


def _last_key(gap: bytes) -> str:
    """The key of the value that follows these bytes."""
    for string, colon in _LAST_KEY.findall(gap):
        if colon:
            try:
                return json.loads(string)
            except ValueError:
                break
    return ""


def _broken(path: str, count: int, fault: str) -> FileFault:
    return FileFault(f"After record {count:,}, the JSON in {path} {fault}.")
