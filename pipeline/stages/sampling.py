"""A sample of the whole input in a few seconds, read by the same code that a run uses."""

import bisect
import itertools
import random
import resource
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import msgspec
import pyarrow as pa

from pipeline.errors import FileFault
from pipeline.inputs import ranges, records
from pipeline.inputs.records import Part
from pipeline.inputs.source import Source
from pipeline.inputs.values import Storage
from pipeline.stages import extract
from pipeline.stages.extract.tally import Tally
from pipeline.stages.plan import Plan
from pipeline.stages.units import ImageUnit, JsonUnit, Numbered, Unit

_PROBES = 12
_PROBE_SECONDS = 0.08
_FIRST_PROBE_BYTES = 64 << 10
_SMALL_FILE_COST = 4 << 20
_FILES_SECONDS = 1.5
_GIVE_UP_SECONDS = 3
"""On one probe: a few bytes of bz2 can hold gigabytes."""


@dataclass
class Probe:
    unit: Unit
    tally: Tally = field(default_factory=Tally)
    batches: list[pa.RecordBatch] = field(default_factory=list)
    cpu_seconds: float = 0
    weight: float = 1
    """How many times as much input it stands for."""
    is_cut_short: bool = False
    unsplittable: Part | None = None


def cpu_time() -> float:
    """User time, and the tenth that the system adds to it in a run.

    A sample's own system time is no guide: it keeps its rows, so it pays for fresh memory.
    """
    return 1.1 * resource.getrusage(resource.RUSAGE_SELF).ru_utime


def probes(plan: Plan, files: Sequence[Numbered], types: dict[str, Storage]) -> list[Probe]:
    pa.array([0])  # Arrow imports pandas at its first array, which must not be timed as work.
    is_json = plan.rules.recipe.kind == "json"
    small = [each for each in files if not is_json or each[1].cost <= _SMALL_FILE_COST]
    large = [each for each in files if is_json and each[1].cost > _SMALL_FILE_COST]
    return [*_of_small_files(plan, small, types), *_of_large_files(plan, large, types)]


def _of_small_files(plan: Plan, files: list[Numbered], types: dict[str, Storage]) -> list[Probe]:
    """Whole files, drawn at random in ever larger rounds until time is up."""
    random.Random(0).shuffle(files)
    found: list[Probe] = []
    taken, deadline = 0, time.monotonic() + _FILES_SECONDS
    while taken < len(files) and time.monotonic() < deadline:
        drawn = files[taken : taken + max(taken // 2, 8)]
        taken += len(drawn)
        for split in dict.fromkeys(file.split for _, file in drawn):
            numbers, chosen = zip(*(each for each in drawn if each[1].split == split), strict=True)
            if plan.rules.recipe.kind == "images":
                unit: Unit = ImageUnit(list(chosen), list(numbers))
            else:
                parts = [records.whole(Source(f.path, f.size, f.stamp)) for f in chosen]
                unit = JsonUnit(parts, list(numbers), split)
            found.append(_read(plan, unit, types))

    by_size = plan.rules.recipe.kind == "json"
    amounts = [max(file.size, 1) if by_size else 1 for _, file in files]
    for probe in found:
        probe.weight = sum(amounts) / sum(amounts[:taken])
    return found


def _of_large_files(
    plan: Plan, files: list[Numbered], types: dict[str, Storage]
) -> Iterator[Probe]:
    """Ranges at even steps through all their bytes; of a file that has no ranges, its start."""
    ends = list(itertools.accumulate(file.size for _, file in files))
    points = [ends[-1] * (2 * n + 1) // (2 * _PROBES) for n in range(_PROBES if files else 0)]
    for at, hits in Counter(bisect.bisect_right(ends, point) for point in points).items():
        number, file = files[at]
        source = Source(file.path, file.size, file.stamp)
        halves = records.split(source, plan.rules.recipe.records, -(-file.size // 2))
        count = hits if len(halves) > 1 else 1
        for n in range(count):
            limit = file.size * (n + 1) // count
            start = limit - file.size // count // 2 if len(halves) > 1 else 0
            stretch = msgspec.structs.replace(halves[0], start=start, end=limit)
            unit = JsonUnit([stretch], [number], file.split)
            probe = _grow(plan, unit, types, _PROBE_SECONDS * hits / count)
            probe.weight *= ends[-1] * hits / _PROBES / count / (limit - start)
            probe.unsplittable = None if len(halves) > 1 else halves[0]
            yield probe


def _grow(plan: Plan, unit: JsonUnit, types: dict[str, Storage], seconds: float) -> Probe:
    """Ever more of the start of the unit's one part, until it takes long enough to measure."""
    (part,) = unit.parts
    width, whole = _FIRST_PROBE_BYTES, part.end - part.start
    while True:
        width = min(width, whole)
        head = msgspec.structs.replace(part, end=part.start + width)
        is_prefix = part.layout is None and width < whole
        probe = _read(plan, msgspec.structs.replace(unit, parts=[head]), types, is_prefix)
        is_enough = probe.cpu_seconds >= seconds and probe.tally.counts.read
        if is_enough or probe.is_cut_short or width == whole:
            spans = probe.tally.receipt.spans if probe.tally.receipt else None
            if spans and width < whole:
                width = (spans[-1].end - spans[0].start) // 8
            probe.weight = whole / width
            return probe
        width *= 4 if probe.cpu_seconds < seconds / 3 else 2


def _read(plan: Plan, unit: Unit, types: dict[str, Storage], is_prefix: bool = False) -> Probe:
    probe = Probe(unit)
    rows = extract.rows(plan.root, unit, plan.rules, types, probe.tally)
    started, deadline = cpu_time(), time.monotonic() + _GIVE_UP_SECONDS
    try:
        for batch in rows:
            probe.batches.append(batch)
            if isinstance(unit, JsonUnit) and time.monotonic() > deadline:
                probe.is_cut_short = True
                break
    except FileFault:
        # The start of a file breaks off, of course. Only a record past the limit is its own fault.
        if not is_prefix or (not probe.tally.counts.read and unit.size > ranges.MAX_RECORD_BYTES):
            raise
    probe.cpu_seconds = cpu_time() - started
    return probe
