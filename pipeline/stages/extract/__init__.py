"""Extract: one unit of input to sorted runs, rejects and counts."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import IO

import msgspec
import pyarrow as pa

from pipeline.dataset import storage
from pipeline.inputs.values import Storage
from pipeline.stages import hashing, runs, table
from pipeline.stages.extract.tally import Tally
from pipeline.stages.plan import Plan
from pipeline.stages.rules import Rules
from pipeline.stages.runs import Run
from pipeline.stages.units import JsonUnit, Saved, Unit

_REPORT_SECONDS = 2


class Task(msgspec.Struct, frozen=True):
    number: int
    unit: Saved
    types: dict[str, Storage]


class Extracted(msgspec.Struct):
    number: int
    tally: Tally
    runs: list[Run]
    rejects: str | None


def rows(
    root: str, unit: Unit, rules: Rules, types: Mapping[str, Storage], tally: Tally
) -> Iterator[pa.RecordBatch]:
    # A worker loads only the decoders of its kind of input.
    if isinstance(unit, JsonUnit):
        from pipeline.stages.extract.json_rows import json_rows

        return json_rows(unit, rules, types, tally)
    from pipeline.stages.extract.image_rows import image_rows

    return image_rows(root, unit, rules, tally)


def extract(plan: Plan, task: Task) -> Extracted:
    rules = msgspec.structs.replace(plan.rules, compression="none", num_shards=None)
    unit = task.unit.load()
    key = unit, task.types, rules
    result = plan.once("units", key, lambda name: _extract(plan, task, unit, name), Extracted)
    plan.report("read", task.number, task.unit.size)
    return msgspec.structs.replace(result, number=task.number)


def _extract(plan: Plan, task: Task, unit: Unit, name: str) -> Extracted:
    tally = Tally()
    written: list[Run] = []
    held: list[pa.RecordBatch] = []
    held_bytes, reported = 0, time.monotonic()

    def spill() -> None:
        batch = table.concatenate(held, tally.kinds)
        held.clear()
        batch = runs.sort(batch)
        if (places := hashing.scatter(batch.column(0).to_numpy())) is not None:
            batch = runs.sort(batch.set_column(0, batch.field(0), pa.array(places)))
        written.append(runs.write(plan.root, f"{name}.{len(written)}", batch))

    with ExitStack() as stack:
        rejects: IO[bytes] | None = None
        for batch in rows(plan.root, unit, plan.rules, task.types, tally):
            if len(batch):
                held.append(batch)
                held_bytes += table.widened_bytes(batch, tally.kinds)
            if held_bytes >= runs.MAX_RUN_BYTES:
                spill()
                held_bytes = 0
            if tally.rejects:
                path = plan.path(f"{name}.rejects")
                rejects = rejects or stack.enter_context(storage.create(path, durable=False))
                rejects.write(msgspec.json.Encoder().encode_lines(tally.rejects))
                tally.rejects.clear()
            if time.monotonic() - reported > _REPORT_SECONDS:
                plan.report("read", task.number, tally.progress)
                reported = time.monotonic()
    if held:
        spill()
    if isinstance(unit, JsonUnit) and not tally.receipt:
        # Nothing more will be said of a whole file with no rejects, and there may be millions.
        tally.groups = {path: group for path, group in tally.groups.items() if group.rejected}
    return Extracted(task.number, tally, written, f"{name}.rejects" if rejects else None)
