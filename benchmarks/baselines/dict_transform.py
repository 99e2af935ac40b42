"""tensorflow-transform's getting-started recipe: dicts in, transformed TFRecords out."""

import json
import sys

import apache_beam as beam
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from apache_beam.options.pipeline_options import PipelineOptions

from benchmarks.workloads.training import CATEGORIES, FLOATS, INTS, LABEL


def preprocessing_fn(inputs):
    numbers = {name: tft.scale_to_z_score(inputs[name]) for name in FLOATS + INTS}
    return numbers | {
        name: tft.compute_and_apply_vocabulary(inputs[name], num_oov_buckets=1, vocab_filename=name)
        for name in (*CATEGORIES, LABEL)
    }


def main(source: str, output: str) -> None:
    types = {tf.float32: FLOATS, tf.int64: INTS, tf.string: (*CATEGORIES, LABEL)}
    metadata = tft.DatasetMetadata.from_feature_spec(
        {name: tf.io.FixedLenFeature([], dtype) for dtype in types for name in types[dtype]}
    )
    options = PipelineOptions(
        [], runner="FnApiRunner", direct_running_mode="multi_processing", direct_num_workers=0
    )
    with beam.Pipeline(options=options) as pipeline, tft_beam.Context(f"{output}/temp"):
        rows = pipeline | beam.io.ReadFromText(source) | beam.Map(json.loads)
        analyze = tft_beam.AnalyzeAndTransformDataset(preprocessing_fn, output_record_batches=True)
        transformed, transform_fn = (rows, metadata) | analyze
        _ = transform_fn | tft_beam.WriteTransformFn(output)
        _ = (
            transformed
            | tft_beam.EncodeTransformedDataset()
            | beam.io.WriteToTFRecord(f"{output}/part", file_name_suffix=".gz")
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
