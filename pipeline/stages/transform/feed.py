"""Feeds the train split to the transform, as a list of values for each record and feature."""

import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from tfx_bsl.coders.example_coder import ExamplesToRecordBatchDecoder

from pipeline.dataset import json_file, storage, tfrecord
from pipeline.dataset.manifest import FILE_NAME, Manifest, Shard
from pipeline.dataset.transformed import withheld
from pipeline.errors import Failure
from pipeline.stages.transform import PROGRAM_FILE, RESULT_FOLDER, process
from pipeline.threads import map_ahead

BATCH_CELLS = 1_000_000
"""Records times features: a missing value takes no room in a shard, but does in a batch."""
BATCH_BYTES = 8 << 20
TEXT_BATCH_BYTES = 1 << 20
"""Text grows a hundredfold while it is cut into words and pairs."""

BATCHES_AHEAD = 16
"""Read while tensorflow-transform builds its graph, which takes seconds and only one core."""

SAMPLE_RECORDS = 1_000_000
SAMPLE_BYTES = 1 << 30
SAMPLE_TEXT_BYTES = 16 << 20
"""About three million words, which fill a vocabulary. Text is by far the slowest to analyze."""
SAMPLE_SHARDS = 64

_TYPES = {"int": pa.int64(), "float": pa.float32()}


def fit(root: str, manifest: Manifest, program: str | None, folder: str) -> None:
    """Writes the fitted transform to `folder`. With no `program`, it is the automatic one."""
    columns = schema(manifest, automatic=program is None)
    batches = (sample if program is None else everything)(root, manifest, columns)
    with tempfile.TemporaryDirectory(prefix="shardmill-transform-") as name:
        work = Path(name)
        (work / FILE_NAME).write_bytes(json_file.encode(manifest))
        if program is not None:
            (work / PROGRAM_FILE).write_text(program, encoding="utf-8")
        with process.analyzing(name) as pipe, pa.ipc.new_stream(pipe, columns) as stream:
            list(map_ahead(stream.write_batch, batches, BATCHES_AHEAD, threads=1))
        storage.copy_tree(str(work / RESULT_FOLDER), folder)


def schema(manifest: Manifest, *, automatic: bool) -> pa.Schema:
    if not manifest.shard_paths("", "train"):
        raise Failure(
            "The train split has no records, so there is nothing to fit a transform on. "
            "Give it some with --splits or train=PATH, or pass --transform none."
        )
    hidden = withheld(manifest)
    fields = [
        (name, pa.large_list(_TYPES.get(feature.type, pa.large_binary())))
        for name, feature in manifest.features.items()
        if not (automatic and (name in hidden or feature.is_identifier))
    ]
    if not fields:
        raise Failure(
            f"No feature is left for a model to learn from: each of {list(manifest.features)} is "
            "the label, the key or an identifier. Add one with --feature, declare one that only "
            "looks like an identifier, as in --feature NAME:text, or pass --transform none."
        )
    return pa.schema(fields)


def everything(root: str, manifest: Manifest, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    for shard in manifest.splits["train"].shards:
        yield from _read(root, manifest, shard, shard.num_records, schema)


def sample(root: str, manifest: Manifest, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """The start of each shard, in proportion to its size. That is uniform, as they are shuffled."""
    shards = manifest.splits["train"].shards
    shards = shards[:: math.ceil(len(shards) / SAMPLE_SHARDS)]
    total = sum(shard.num_records for shard in shards)
    texts = [name for name in schema.names if manifest.features[name].type == "text"]
    for shard in shards:
        share = shard.num_records / total
        bytes_left, text_bytes_left = SAMPLE_BYTES * share, SAMPLE_TEXT_BYTES * share
        for batch in _read(root, manifest, shard, math.ceil(SAMPLE_RECORDS * share), schema):
            if text_bytes_left <= 0:
                for name in texts:
                    blank = pa.nulls(batch.num_rows, schema.field(name).type)
                    batch = batch.set_column(schema.get_field_index(name), name, blank)
            yield batch
            text_bytes_left -= batch.select(texts).nbytes
            bytes_left -= batch.nbytes
            if bytes_left <= 0:
                break


def _read(
    root: str, manifest: Manifest, shard: Shard, limit: int, schema: pa.Schema
) -> Iterator[pa.RecordBatch]:
    decoder = ExamplesToRecordBatchDecoder()
    most = max(1, BATCH_CELLS // len(manifest.features))
    has_text = any(manifest.features[name].type == "text" for name in schema.names)
    size = TEXT_BATCH_BYTES if has_text else BATCH_BYTES
    for records in tfrecord.read(storage.join(root, shard.path), size):
        records = records[:limit]
        for start in range(0, len(records), most):
            batch = decoder.DecodeBatch(records[start : start + most])
            found = dict(zip(batch.schema.names, batch.columns, strict=True))
            absent = pa.nulls(len(batch))
            columns = [found.get(field.name, absent).cast(field.type) for field in schema]
            yield pa.record_batch(columns, schema=schema)
        limit -= len(records)
        if not limit:
            break
