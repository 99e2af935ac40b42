"""Runs tensorflow-transform's Beam graph on the first Arrow stream at standard input."""

import functools
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import apache_beam as beam
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms import userstate
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.tfxio.tensor_adapter import TensorAdapter, TensorAdapterConfig

from pipeline.dataset import manifest, transformed
from pipeline.dataset.transformed import Output
from pipeline.errors import Failure
from pipeline.model.ragged import by_record, width
from pipeline.stages.transform import PROGRAM_FILE, RESULT_FOLDER, automatic, mistakes, program

MAX_NUMBERS = 100_000
"""In one record of a sparse output. A model takes them as a dense row."""

Apply = Callable[[pa.RecordBatch], dict[str, object]]


def analyze(work: Path) -> None:
    described = manifest.load(str(work))
    source, result = work / PROGRAM_FILE, work / RESULT_FOLDER
    config = _as_ragged_tensors(_first_batch().schema)
    adapter = TensorAdapter(config)
    if source.exists():
        with mistakes.explained(source, list(config.tensor_representations)):
            function = functools.partial(program.preprocess, source)
            hidden = transformed.withheld(described)
            usable, unread = program.usable_outputs(function, adapter.TypeSpecs(), hidden)
            _run(function, config, work)
            apply = _load(result, adapter, unread)
            outputs = _describe(result, apply, usable)
        for split in described.splits:  # A record that it refuses would end a paid training job.
            with mistakes.explained(source, [], on=f" on a record of the {split} split"):
                for batch in pa.ipc.open_stream(sys.stdin.buffer):
                    apply(batch)
    else:
        _take_shortcuts()
        _run(functools.partial(automatic.preprocess, described.features), config, work)
        outputs, unread = _describe(result, _load(result, adapter, []), None), []
    transformed.save(str(result), config.arrow_schema.names, unread, outputs)


def _take_shortcuts() -> None:
    """Each saves a tenth of a fit, but might break a user's own function."""
    sys.modules["tensorflow_text"] = None  # type: ignore[assignment]  # Loaded just in case.
    userstate.get_dofn_specs = functools.cache(userstate.get_dofn_specs)  # Asked again and again.


def _run(function: program.Function, config: TensorAdapterConfig, work: Path) -> None:
    options = PipelineOptions([], runner="FnApiRunner", pipeline_type_check=False)
    beam.coders.registry.register_coder(pa.RecordBatch, _SpillingCoder)
    tempfile.tempdir = str(work)
    with beam.Pipeline(options=options) as pipeline, tft_beam.Context(str(work / "temp")):
        batches = pipeline | beam.Impulse() | beam.FlatMap(_batches)
        fitted = (batches, config) | tft_beam.AnalyzeDataset(function)
        _ = fitted | tft_beam.WriteTransformFn(str(work / RESULT_FOLDER))


def _as_ragged_tensors(schema: pa.Schema) -> TensorAdapterConfig:
    representations = {name: schema_pb2.TensorRepresentation() for name in schema.names}
    for name, representation in representations.items():
        representation.ragged_tensor.feature_path.step.append(name)
    return TensorAdapterConfig(schema, representations)


def _load(result: Path, adapter: TensorAdapter, unread: list[str]) -> Apply:
    """The saved graph, called as a model will call it: without the `unread` features."""
    saved = tf.saved_model.load(str(result / transformed.GRAPH))

    def apply(batch: pa.RecordBatch) -> dict[str, object]:
        blanked = [
            pa.nulls(len(batch), field.type) if field.name in unread else batch[field.name]
            for field in batch.schema
        ]
        inputs = adapter.ToBatchTensors(pa.record_batch(blanked, schema=batch.schema))
        return saved.transform_fn(inputs)

    return apply


def _describe(result: Path, apply: Apply, usable: dict[str, bool] | None) -> dict[str, Output]:
    batch = _first_batch()
    tensors = apply(batch)
    domains = tft.TFTransformOutput(str(result)).transformed_domains()
    return {
        name: _output(name, tensors[name], holds_ids, domains, len(batch))
        for name, holds_ids in sorted((usable or dict.fromkeys(tensors, False)).items())
    }


def _output(name: str, tensor: object, holds_ids: bool, domains: dict, num_records: int) -> Output:
    values = by_record(tensor)
    if values.nrows() != num_records:
        raise ValueError(
            f"the output {name!r} has {int(values.nrows())} rows for {num_records} records"
        )
    if values.dtype == tf.string:
        return Output("strings")
    # A ragged output's values are described under a longer name.
    domain = domains.get(name) or domains.get(f"{name}$ragged_values")
    if isinstance(domain, schema_pb2.IntDomain) and domain.is_categorical:
        return Output("ids", domain.max + 1)
    if holds_ids:
        return Output("codes")
    size = max(1, int(width(tensor)))
    if size > MAX_NUMBERS and isinstance(tensor, tf.SparseTensor):
        raise Failure(
            f"The output {name!r} of --transform has {size:,} columns, and a model takes up to "
            f"{MAX_NUMBERS:,}. Return the ids of the columns that are set, in place of the matrix."
        )
    return Output("numbers", size)


@functools.cache
def _stream() -> pa.RecordBatchReader:
    return pa.ipc.open_stream(sys.stdin.buffer)


@functools.cache
def _first_batch() -> pa.RecordBatch:
    return _stream().read_next_batch()


def _batches(_: bytes) -> Iterator[pa.RecordBatch]:
    yield _first_batch()
    yield from _stream()


class _SpillingCoder(beam.coders.Coder):
    """Keeps on disk the batches that wait for a later pass, which the runner holds in memory."""

    def encode(self, batch: pa.RecordBatch) -> bytes:
        descriptor, path = tempfile.mkstemp()
        options = pa.ipc.IpcWriteOptions(compression="zstd")
        with (
            open(descriptor, "wb") as file,
            pa.ipc.new_stream(file, batch.schema, options=options) as stream,
        ):
            stream.write_batch(batch)
        return os.fsencode(path)

    def decode(self, encoded: bytes) -> pa.RecordBatch:
        with pa.ipc.open_stream(os.fsdecode(encoded)) as stream:
            return stream.read_next_batch()

    def estimate_size(self, batch: pa.RecordBatch) -> int:
        return batch.nbytes
