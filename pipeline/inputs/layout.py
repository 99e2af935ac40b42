"""Telling from the head of a file how its JSON is laid out."""

import json
import re
from collections.abc import Iterator
from typing import Literal

import msgspec

from pipeline.errors import FileFault
from pipeline.inputs import ranges
from pipeline.inputs.documents import FILLER

Layout = Literal["lines", "array_lines", "document"]
"""One record a line, alone or inside an array, can be split between workers. A document cannot."""

_HEAD_BYTES = 256 << 10
_GLUED_ARRAY = re.compile(rb"\s*\[[ \t]*\S")
_DECODER = json.JSONDecoder()


def take_head(text: Iterator[bytes]) -> bytes:
    """Enough of the text to hold a few whole lines, if it has lines."""
    head = bytearray()
    for chunk in text:
        head += chunk
        if len(head) >= _HEAD_BYTES and (
            head.count(b"\n") > 2 or _GLUED_ARRAY.match(head) or len(head) > ranges.MAX_RECORD_BYTES
        ):
            break
    return bytes(head)


def is_json(data: bytes) -> bool:
    try:
        msgspec.json.decode(data, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True


def detect(path: str, head: bytes) -> Layout:
    """Lines, unless a record in the head is seen to span lines or to share one."""
    lines = head.lstrip(FILLER).split(b"\n", 1000)
    cut_short = len(head) >= _HEAD_BYTES or len(lines) > 1000
    in_array = lines[0].strip() == b"["
    # Before whole objects with no commas, the first line is JSON Lines too, however it is broken.
    bare = [line.strip() for line in lines[1:3]]
    skip = len(bare) == 2 and all(line[:1] == b"{" and is_json(line) for line in bare)
    num_whole = 0
    for number, raw in enumerate(lines[skip : -1 if cut_short else None], skip):
        line = raw.strip(FILLER)
        if line in (b"", b"[", b"]") or line[:1] not in b"{[":
            continue
        if line[:1] + line[-1:] == b"{}" and (num_whole or is_json(line)):
            num_whole += 1
        elif (line[:1] == b"[" and not num_whole) or _runs_on(lines[number:], not num_whole):
            return "document"
    if not num_whole:
        if head.strip(FILLER)[:1] not in b"{[":
            raise FileFault(
                f"{path} is not JSON: it starts {head[:60].decode(errors='replace')!r}. "
                "If it is not data, leave it out with a narrower --input, such as '*.json'."
            )
        if cut_short and len(lines) <= 3:
            return "document"
    return "array_lines" if in_array else "lines"


def _runs_on(lines: list[bytes], is_first: bool) -> bool:
    """Whether the first line starts JSON that goes on past it, and is not merely broken."""
    text = b"\n".join(lines[:200]).lstrip(FILLER).decode("latin-1")
    try:
        _, end = _DECODER.raw_decode(text)
    except json.JSONDecodeError as error:
        # A line that was cut off can swallow the next as a value, but no more than that.
        return text[: error.pos].strip().count("\n") > 1
    except (ValueError, RecursionError):
        return False
    rest_of_line = text[end:].partition("\n")[0]
    return "\n" in text[:end] or (is_first and "{" in rest_of_line)
