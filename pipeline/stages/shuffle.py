"""Shuffle: every run is sorted by place, so a shard is a range of places, taken from all runs.

Done directly, that is one request for each run and shard. Where those would be many and small,
runs are first merged in bands of places, and each shard then reads only the runs of its band.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
import pyarrow as pa

from pipeline.dataset.manifest import Label
from pipeline.stages import labels, runs, table
from pipeline.stages.hashing import HASH_BITS
from pipeline.stages.plan import Plan
from pipeline.stages.runs import Run
from pipeline.stages.settle import Harvest
from pipeline.stages.table import Kinds

SHARD_BYTES = (16 << 20, 256 << 20)
"""Before compression. A small dataset gets small shards, so that many cores can write and read."""
FREE_REQUESTS = 5000
"""Up to this many, merging first would cost more than it saves."""

_SHARDS_WANTED = 32
_PORTIONS_PER_BAND = 64
_MAX_BANDS = 256
_FEW_RECORDS_PER_SHARD = 200

Span = tuple[int, int]
"""The first and the last place of a range."""


class Portion(msgspec.Struct, frozen=True):
    """A range of places whose rows fit in memory, and the pieces of runs that hold them."""

    span: Span
    runs: list[Run]


class MergeTask(msgspec.Struct, frozen=True):
    band: int
    number: int
    portion: Portion
    kinds: Kinds


@dataclass
class Shard:
    split: str
    name: str
    spans: list[Span]


@dataclass
class Layout:
    harvest: Harvest
    shards: list[Shard]
    bands: list[tuple[Span, list[Run]]]
    needs_merge: bool

    def portions(self, shard: Shard) -> list[Portion]:
        return [
            _portion(span, (run for band, held in self.bands if _meet(band, span) for run in held))
            for span in shard.spans
        ]


def lay_out(plan: Plan, harvest: Harvest) -> Layout:
    every_run = [
        msgspec.structs.replace(run, first_position=first)
        for result, first in zip(harvest.results, harvest.first_positions, strict=True)
        for run in result.runs
    ]
    shards = list(_shards(plan, harvest, every_run))
    spans = [span for shard in shards for span in shard.spans]
    pieces = sum(run.num_bytes for run in every_run) // runs.PIECE_BYTES
    needs_merge = len(every_run) * len(spans) > max(FREE_REQUESTS, pieces)
    step = max(
        _PORTIONS_PER_BAND, math.ceil(len(spans) / _MAX_BANDS), 0 if needs_merge else len(spans)
    )
    bands = [(spans[at][0], spans[at : at + step][-1][1]) for at in range(0, len(spans), step)]
    return Layout(harvest, shards, [(band, every_run) for band in bands], needs_merge)


def merge_tasks(_: Plan, layout: Layout) -> Iterator[MergeTask]:
    for band, (span, held) in enumerate(layout.bands if layout.needs_merge else []):
        pieces = _portion(span, held).runs
        totals = itertools.accumulate(run.num_bytes for run in pieces)
        numbers = (total // runs.MAX_RUN_BYTES for total in totals)
        for number, group in itertools.groupby(zip(numbers, pieces, strict=True), lambda p: p[0]):
            yield MergeTask(
                band, number, Portion(span, [r for _, r in group]), layout.harvest.kinds
            )


def merge(plan: Plan, task: MergeTask) -> tuple[int, int, Run]:
    def compute(name: str) -> Run:
        return runs.write(plan.root, f"{name}.run", load(plan.root, task.portion, task.kinds))

    return task.band, task.number, plan.once("merges", task, compute, Run)


def merged(_: Plan, layout: Layout, results: Iterable[tuple[int, int, Run]]) -> Layout:
    if not layout.needs_merge:
        return layout
    by_band = defaultdict(list)
    for band, _number, run in sorted(results, key=lambda result: result[:2]):
        by_band[band].append(run)
    bands = [(span, by_band[band]) for band, (span, _held) in enumerate(layout.bands)]
    return Layout(layout.harvest, layout.shards, bands, needs_merge=False)


def load(root: str, portion: Portion, kinds: Kinds) -> pa.RecordBatch:
    """The portion's rows, in order and of the settled types."""
    pieces = runs.read(root, portion.runs, *portion.span)
    batches = [table.shift_positions(batch, run.first_position) for run, batch in pieces]
    return runs.sort(table.concatenate(batches, kinds))


def in_classes(batch: pa.RecordBatch, label: Label | None) -> pa.RecordBatch:
    """The rows, with only the labels that --max_classes has left."""
    if not label or label.task == "regression":
        return batch
    features = table.features(batch)
    in_use = {name: at for at, name in enumerate(label.classes) if label.counts[at]}
    known = labels.indexes(features[label.name], in_use).is_valid()
    if not known.false_count:
        return batch
    features[label.name] = labels.keep_items(features[label.name], known)
    return table.build(table.tags(batch), features).filter(features[label.name].is_valid())


def _shards(plan: Plan, harvest: Harvest, every_run: Sequence[Run]) -> Iterator[Shard]:
    records: dict[int, int] = defaultdict(int)
    sizes: dict[int, float] = defaultdict(float)
    for result in harvest.results:
        tally, num_bytes = result.tally, sum(run.num_bytes for run in result.runs)
        for split, count in tally.split_sizes.items():
            if count:
                records[split] += count
                sizes[split] += num_bytes * count / tally.counts.written

    kept = _kept_share(harvest)
    target = min(max(sum(sizes.values()) * kept / _SHARDS_WANTED, SHARD_BYTES[0]), SHARD_BYTES[1])
    for split in sorted(records):
        if plan.rules.num_shards and not harvest.appends:
            count = max(round(plan.rules.num_shards * records[split] / max(records.values())), 1)
        else:
            count = max(math.ceil(sizes[split] * kept / target), 1)
        whole = split << HASH_BITS, (split + 1 << HASH_BITS) - 1
        num_portions = math.ceil(sizes[split] / runs.MAX_RUN_BYTES)
        if count > 1 and records[split] * kept < count * _FEW_RECORDS_PER_SHARD:
            portions = (_portion(span, every_run) for span in _divide(whole, num_portions))
            spans = _divide_by_rows(plan, harvest, whole, portions, count)
        else:
            spans = _divide(whole, count)

        name = plan.rules.split_names[split]
        suffix = ".tfrecord.gz" if plan.rules.compression == "gzip" else ".tfrecord"
        for number, span in enumerate(spans):
            parts = _divide(span, math.ceil(num_portions / len(spans)))
            yield Shard(name, f"{name}-{number:05d}-of-{len(spans):05d}{suffix}", parts)


def _kept_share(harvest: Harvest) -> float:
    """About what share of the rows --max_classes leaves."""
    if not harvest.label or not harvest.label.classes:
        return 1
    seen = sum(sum((result.tally.classes or {}).values()) for result in harvest.results)
    return min(sum(harvest.label.counts) / max(seen, 1), 1)


def _divide(span: Span, count: int) -> list[Span]:
    first, last = span
    return _between(sorted({first + (last + 1 - first) * n // count for n in range(count)}), last)


def _divide_by_rows(
    plan: Plan, harvest: Harvest, span: Span, portions: Iterable[Portion], count: int
) -> list[Span]:
    """With few rows a shard, equal ranges would leave some empty, so we look at the rows."""
    loaded = (in_classes(load(plan.root, p, harvest.kinds), harvest.label) for p in portions)
    places = np.unique(np.concatenate([table.tags(batch).place.copy() for batch in loaded]))
    count = min(count, len(places))
    starts = [int(places[len(places) * n // count]) for n in range(1, count)]
    return _between([span[0], *starts], span[1])


def _between(starts: list[int], last: int) -> list[Span]:
    return [(start, end - 1) for start, end in itertools.pairwise([*starts, last + 1])]


def _meet(one: Span, other: Span) -> bool:
    return one[0] <= other[1] and other[0] <= one[1]


def _portion(span: Span, held: Iterable[Run]) -> Portion:
    return Portion(span, [piece for run in held if (piece := run.between(*span))])
