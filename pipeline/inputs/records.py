"""The raw JSON records in one part of a file, and the proof that the parts were the whole file."""

import codecs
import itertools
import json
import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from pipeline.errors import FileFault
from pipeline.inputs import bz2_blocks, documents, layout, ranges
from pipeline.inputs.documents import FILLER
from pipeline.inputs.layout import Layout
from pipeline.inputs.ranges import Codec, Range
from pipeline.inputs.source import Source

_FIRST_AND_LAST = operator.itemgetter(0, -1)
_MAY_CLOSE = re.compile(rb"\]\s*$|\A\s*\Z", re.MULTILINE)


class Part(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A byte range of a file. The reader of a whole file finds its codec and layout by itself."""

    source: Source
    start: int
    end: int
    codec: Codec | None = None
    layout: Layout | None = None


class Receipt(msgspec.Struct, array_like=True):
    """What reading one part showed about its file."""

    layout: Layout
    num_positions: int
    open_arrays: int
    spans: list[bz2_blocks.Span] | None

    @property
    def counts_in(self) -> str:
        return "record" if self.layout == "document" else "line"


class Batch(NamedTuple):
    records: list[bytes]
    positions: Sequence[int]
    """The line of each, or in a document its number. The first in a part is 1."""


def whole(source: Source) -> Part:
    return Part(source, 0, source.size)


def split(source: Source, records: str | None, range_bytes: int | None = None) -> list[Part]:
    """The parts that workers can read side by side."""
    codec = ranges.codec_of(source)
    uncut = Part(source, 0, source.size, codec)
    cuts = ranges.cut(source.size, codec, range_bytes)
    if len(cuts) == 1 or not (reader := Reader(uncut, records)).is_splittable:
        return [uncut]
    is_plain_array = codec == "plain" and reader.layout == "array_lines"
    if is_plain_array and not _MAY_CLOSE.search(source.with_tail().tail):
        raise _never_closes(source)
    return [Part(source, start, end, codec, reader.layout) for start, end in cuts]


def check_receipts(source: Source, receipts: Sequence[Receipt]) -> None:
    """Raises unless these receipts, of all a file's parts in order, show that it was whole."""
    if receipts[0].spans is not None:
        spans = (span for receipt in receipts for span in receipt.spans or ())
        bz2_blocks.check_spans(source.path, source.size, spans)
    if sum(receipt.open_arrays for receipt in receipts) > 0:
        raise _never_closes(source)


def _never_closes(source: Source) -> FileFault:
    return FileFault(
        f"The array in {source.path} never closes. "
        "The download was probably cut short: fetch it again."
    )


class Reader:
    def __init__(self, part: Part, records: str | None, first: bytes | None = None) -> None:
        """`first` is the start of the file, for a caller that has fetched it ahead."""
        source = part.source
        if first is None:
            first = b"" if part.codec else source.read(0, ranges.CHUNK_BYTES)
        codec = part.codec or ranges.codec_of(source, first)
        self.range = Range(source, codec, part.start, part.end)
        self._records = records
        self._num_positions = self._open_arrays = 0
        self._text: Iterable[bytes] = self.range.text(first)
        self._is_utf8 = True
        self.layout = part.layout or self._detect()

    @property
    def is_splittable(self) -> bool:
        return self._is_utf8 and self.layout != "document"

    def batches(self) -> Iterator[Batch]:
        if self.layout == "document":
            for found in documents.scan(self.range.source.path, self._text, self._records):
                yield Batch(found, self._number(len(found)))
        else:
            yield from map(self._without_syntax, self.range.lines(self._text))

    def receipt(self) -> Receipt:
        spans = self.range.spans if self.range.codec == "bz2" else None
        return Receipt(self.layout, self._num_positions, self._open_arrays, spans)

    def _detect(self) -> Layout:
        text = iter(self._text)
        head = layout.take_head(text)
        if head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[:257]:
            raise FileFault(f"{self.range.source.path} is a tar archive. Unpack it first.")
        encoding = json.detect_encoding(head)
        if not encoding.startswith("utf-8"):
            self._is_utf8 = False
            text = self._as_utf8(itertools.chain([head], text), encoding)
            head = layout.take_head(text)
        head = head.removeprefix(codecs.BOM_UTF8)
        self._text = itertools.chain([head], text)
        return "document" if self._records else layout.detect(self.range.source.path, head)

    def _as_utf8(self, text: Iterable[bytes], encoding: str) -> Iterator[bytes]:
        try:
            for decoded in codecs.iterdecode(text, encoding, "surrogatepass"):
                yield decoded.encode(errors="surrogatepass")
        except UnicodeDecodeError as error:
            raise FileFault(
                f"{self.range.source.path} starts like {encoding} text but is not ({error.reason})."
                " It is cut short, or is not JSON."
            ) from None

    def _number(self, count: int) -> range:
        self._num_positions += count
        return range(self._num_positions - count + 1, self._num_positions + 1)

    def _without_syntax(self, lines: list[bytes]) -> Batch:
        """Drops the blank lines, commas and brackets that lie around the records."""
        for at, line in enumerate(lines):  # In place, so each copy reuses memory that is cached.
            lines[at] = line.strip(FILLER)
        positions = self._number(len(lines))
        if all(lines) and {*map(_FIRST_AND_LAST, lines)} == {tuple(b"{}")}:
            return Batch(lines, positions)
        lines = [self._without_brackets(line.removeprefix(codecs.BOM_UTF8)) for line in lines]
        return Batch(list(filter(None, lines)), list(itertools.compress(positions, lines)))

    def _without_brackets(self, line: bytes) -> bytes:
        in_array = self.layout == "array_lines"
        if in_array and line.endswith(b"["):  # `cat` of two arrays can leave "][" on one line.
            before = line[:-1].strip(FILLER)
            if before in (b"", b"]"):
                self._open_arrays += 1
                line = before
        if line.endswith(b"]"):
            before = line[:-1].strip(FILLER)
            if not before or (in_array and layout.is_json(before)):
                self._open_arrays -= 1
                return before
        return line
