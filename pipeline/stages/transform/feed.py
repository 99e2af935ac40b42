"""Feeds records to the transform, as a list of values for each record and feature."""

import math
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from tfx_bsl.coders.example_coder import ExamplesToRecordBatchDecoder

from pipeline.dataset import json_file, storage, tfrecord
from pipeline.dataset.manifest import FILE_NAME, Manifest, Shard
from pipeline.dataset.transformed import withheld
from pipeline.errors import Failure
from pipeline.inputs import values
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

Unencoded = Mapping[str, Callable[[], Iterator[pa.RecordBatch]]]
"""By the path of each shard that this run wrote, what reads the rows that it was made of."""


def fit(
    root: str, manifest: Manifest, unencoded: Unencoded, program: str | None, folder: str
) -> None:
    """Writes the fitted transform to `folder`. With no `program`, it is the automatic one."""
    columns = schema(manifest, automatic=program is None)
    reader = Reader(root, manifest, columns, unencoded)
    # A user's function is fitted on the train split, and then tried on every record.
    splits = ["train", *manifest.splits]
    streams = [reader.sample()] if program is None else map(reader.everything, splits)
    with tempfile.TemporaryDirectory(prefix="shardmill-transform-") as name:
        work = Path(name)
        (work / FILE_NAME).write_bytes(json_file.encode(manifest))
        if program is not None:
            (work / PROGRAM_FILE).write_text(program, encoding="utf-8")
        with process.analyzing(name) as pipe:
            for batches in streams:
                with pa.ipc.new_stream(pipe, columns) as stream:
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


@dataclass(frozen=True)
class Reader:
    """A dataset's records, as batches of `schema`."""

    root: str
    manifest: Manifest
    schema: pa.Schema
    unencoded: Unencoded

    def everything(self, split: str) -> Iterator[pa.RecordBatch]:
        for shard in self.manifest.splits[split].shards:
            yield from self._head(shard, shard.num_records)

    def sample(self) -> Iterator[pa.RecordBatch]:
        """The start of each train shard, in proportion. That is uniform, as they are shuffled."""
        shards = self.manifest.splits["train"].shards
        shards = shards[:: math.ceil(len(shards) / SAMPLE_SHARDS)]
        total = sum(shard.num_records for shard in shards)
        for shard in shards:
            share = shard.num_records / total
            bytes_left, text_bytes_left = SAMPLE_BYTES * share, SAMPLE_TEXT_BYTES * share
            for batch in self._head(shard, math.ceil(SAMPLE_RECORDS * share)):
                if text_bytes_left <= 0:
                    batch = self._as_lists(batch.drop_columns(self._texts))
                yield batch
                text_bytes_left -= batch.select(self._texts).nbytes
                bytes_left -= batch.nbytes
                if bytes_left <= 0:
                    break

    @property
    def _texts(self) -> list[str]:
        return [name for name in self.schema.names if self.manifest.features[name].type == "text"]

    def _head(self, shard: Shard, limit: int) -> Iterator[pa.RecordBatch]:
        most = max(1, BATCH_CELLS // len(self.manifest.features))
        size = TEXT_BATCH_BYTES if self._texts else BATCH_BYTES
        # Runs are read far faster than a shard is decoded, but only in large portions.
        if limit < shard.num_records or shard.path not in self.unencoded:
            yield from self._decoded(shard, limit, most, size)
            return
        for rows in self.unencoded[shard.path]():
            step = min(most, len(rows) * size // max(rows.nbytes, 1)) or 1
            for start in range(0, len(rows), step):
                yield self._as_lists(rows.slice(start, step))

    def _decoded(self, shard: Shard, limit: int, most: int, size: int) -> Iterator[pa.RecordBatch]:
        decoder = ExamplesToRecordBatchDecoder()
        for records in tfrecord.read(storage.join(self.root, shard.path), size):
            records = records[:limit]
            for start in range(0, len(records), most):
                yield self._as_lists(decoder.DecodeBatch(records[start : start + most]))
            limit -= len(records)
            if not limit:
                break

    def _as_lists(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        found = dict(zip(batch.schema.names, batch.columns, strict=True))
        columns = []
        for field in self.schema:
            column = found.get(field.name, pa.nulls(len(batch)))
            if not pa.types.is_nested(column.type):
                stored = values.storage_of(self.manifest.features[field.name].type)
                column = values.cast(column, stored, is_list=True)
            columns.append(column.cast(field.type))
        return pa.record_batch(columns, schema=self.schema)
