"""Write: one shard, with its statistics and its index of which record came from where."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import msgspec
import pyarrow as pa

from pipeline.dataset import examples, manifest, storage, tfrecord, versions
from pipeline.dataset.compression import compress
from pipeline.dataset.manifest import Label
from pipeline.report import measure
from pipeline.report.statistics import Statistics
from pipeline.stages import index, labels, runs, shuffle, table
from pipeline.stages.index import Index
from pipeline.stages.plan import Plan
from pipeline.stages.shuffle import Layout, Portion
from pipeline.stages.table import Kinds

_BATCH_BYTES = 4 << 20
"""What is encoded at a time. Each batch pays for a prefix of every length that its values have."""


class Task(msgspec.Struct, frozen=True):
    number: int
    split: str
    name: str
    portions: list[Portion]
    kinds: Kinds
    label: Label | None
    sample_size: int


class Written(msgspec.Struct):
    number: int
    split: str
    shard: manifest.Shard
    num_filtered: int
    statistics: Statistics
    indexes: list[Index]


def tasks(plan: Plan, layout: Layout) -> Iterator[Task]:
    harvest = layout.harvest
    total = sum(len(shard.spans) for shard in layout.shards)
    plan.report("write", -1, 0, total)
    for number, shard in enumerate(layout.shards):
        sample_size = math.ceil(measure.sample_size(len(harvest.kinds)) / len(layout.shards))
        portions = layout.portions(shard)
        yield Task(
            number, shard.split, shard.name, portions, harvest.kinds, harvest.label, sample_size
        )


def write(plan: Plan, task: Task) -> Written:
    written = plan.once("shards", (plan.version, task), lambda _: _write(plan, task), Written)
    found = storage.stat(plan.path(written.shard.path))
    if written.shard.num_records and (not found or found.size != written.shard.num_bytes):
        written = _write(plan, task)  # An earlier attempt wrote it, but it has been deleted since.
    plan.report("write", task.number, len(task.portions))
    return written


def unencoded(plan: Plan, layout: Layout) -> dict[str, Callable[[], Iterator[pa.RecordBatch]]]:
    """By each shard's path, a function that reads from the runs what that shard holds."""

    def features(shard: shuffle.Shard) -> Iterator[pa.RecordBatch]:
        label = layout.harvest.label
        for portion in layout.portions(shard):
            batch = shuffle.load(plan.root, portion, layout.harvest.kinds)
            yield _as_stored(plan, shuffle.in_classes(batch, label), label)

    return {
        storage.join(plan.folder, shard.name): partial(features, shard) for shard in layout.shards
    }


def _write(plan: Plan, task: Task) -> Written:
    path = storage.join(plan.folder, task.name)
    written = Written(task.number, task.split, manifest.Shard(path, 0, 0), 0, {}, [])
    frames = (
        frame for at in range(len(task.portions)) for frame in _frames(plan, task, at, written)
    )
    with storage.create(plan.path(path)) as file:
        for data in compress(frames, plan.rules.compression):
            file.write(data)
            written.shard.num_bytes += len(data)
    if not written.shard.num_records:
        storage.delete(plan.path(path))
    return written


def _frames(plan: Plan, task: Task, number: int, written: Written) -> Iterator[memoryview]:
    """The records of one portion, which are also counted, measured and indexed in `written`."""
    batch = shuffle.load(plan.root, task.portions[number], task.kinds)
    num_loaded, batch = len(batch), shuffle.in_classes(batch, task.label)
    written.num_filtered += num_loaded - len(batch)
    if not len(batch):
        return
    features = _as_stored(plan, batch, task.label)
    step = runs.rows_in(_BATCH_BYTES, features)
    for start in range(0, len(batch), step):
        yield tfrecord.frame(examples.encode(features.slice(start, step)))

    wanted = math.ceil(task.sample_size / len(task.portions))
    measure.add(written.statistics, measure.measure(features, wanted))
    shard = written.shard
    rows = index.of_rows(table.tags(batch), shard.num_records, plan.rules)
    run = runs.write(plan.root, f"{versions.index_of(shard.path)}.{number}", rows, durable=True)
    written.indexes.append(Index(task.split, shard.path, run))
    shard.num_records += len(batch)
    plan.report("write", task.number, number + 1)


def _as_stored(plan: Plan, batch: pa.RecordBatch, label: Label | None) -> pa.RecordBatch:
    features = table.features(batch)
    if plan.rules.recipe.kind == "images" and label and label.task != "regression":
        names = features[label.name]
        found = labels.indexes(names, {name: at for at, name in enumerate(label.classes)})
        is_list = pa.types.is_list(names.type)
        features[manifest.CLASS_INDEX] = (
            pa.ListArray.from_arrays(names.offsets, found) if is_list else found
        )
    return pa.record_batch(dict(sorted(features.items())))
