"""The stages as `PTransform`s, for pipelines of your own."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam

from pipeline.dataset import storage
from pipeline.dataset.manifest import Reject
from pipeline.errors import BadRecord, Failure
from pipeline.inputs import bz2_blocks, globs, images, ranges
from pipeline.inputs.ranges import Codec, Range
from pipeline.inputs.source import Source
from pipeline.stages import run
from pipeline.stages.graph import Mill, Spread
from pipeline.stages.settings import Settings

_Piece = tuple[Source, Codec, int, int]


class ReadLines(beam.PTransform):
    """The lines of plain, gzip or bz2 files, as bytes without their line breaks.

    Plain and bz2 files are read by all workers at once, also a bz2 file that is a single stream.
    A truncated or corrupt file fails the pipeline, though some of its lines may come out first.
    """

    def __init__(self, *patterns: str, range_bytes: int | None = None) -> None:
        super().__init__()
        if range_bytes is not None and range_bytes < 1:
            raise ValueError(f"range_bytes must be at least 1, not {range_bytes}")
        self._patterns, self._range_bytes = patterns, range_bytes

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        patterns, range_bytes = [storage.absolute(p) for p in self._patterns], self._range_bytes
        read = (
            begin
            | beam.Impulse()
            | Spread(lambda _: _pieces(patterns, range_bytes))
            | beam.FlatMap(_read).with_outputs("spans", main="lines")
        )
        _ = read.spans | beam.GroupByKey() | beam.MapTuple(_check_spans)
        return read.lines


class PrepareImages(beam.PTransform):
    """(name, bytes) to `pictures`, which are (name, `Picture`), and `rejects`."""

    def __init__(self, size: int = 256) -> None:
        super().__init__()
        self._size = size

    def expand(self, named: beam.PCollection) -> Any:
        prepare = beam.Map(_prepare, self._size)
        return named | prepare.with_outputs("rejects", main="pictures")


class Preprocess(beam.PTransform):
    """All of `shardmill preprocess`. Gives the name of the version, once it is current.

    The inputs are listed, and the plan is written to the output folder, as the graph is built.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        job = run.prepare(self._settings)
        if job.changes.extent == "nothing" and job.plan.previous:
            return begin | beam.Create([job.plan.previous.version])
        run.stage(job)
        return begin | Mill(job.plan.own("plan"))


def _pieces(patterns: Sequence[str], range_bytes: int | None) -> Iterator[_Piece]:
    for entry in dict.fromkeys(itertools.chain.from_iterable(map(_files, patterns))):
        source = Source(entry.path, entry.size, entry.stamp).with_tail()
        codec = ranges.codec_of(source)
        yield from ((source, codec, *cut) for cut in ranges.cut(source.size, codec, range_bytes))


def _files(pattern: str) -> list[storage.Entry]:
    entry = storage.stat(pattern)
    if not (found := [entry] if entry else globs.expand(pattern)[1]):
        raise Failure(f"No file matches {pattern}.")
    return found


def _read(piece: _Piece) -> Iterator[Any]:
    part = Range(*piece)
    for lines in part.lines(part.text()):
        yield from (line.removesuffix(b"\n").removesuffix(b"\r") for line in lines)
    if part.codec == "bz2":
        file = part.source.path, part.source.size
        yield beam.TaggedOutput("spans", (file, (part.start, part.spans)))


def _check_spans(file: tuple[str, int], parts: Iterable[tuple[int, list[bz2_blocks.Span]]]) -> None:
    bz2_blocks.check_spans(*file, (span for _, spans in sorted(parts) for span in spans))


def _prepare(named: tuple[str, bytes], size: int) -> Any:
    name, data = named
    try:
        return name, images.prepare(data, size)
    except BadRecord as fault:
        return beam.TaggedOutput("rejects", Reject(name, "whole file", str(fault)))
