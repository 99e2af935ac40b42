"""`python -m benchmarks.baselines.stock_beam row|entity|photo INPUT OUTPUT [json|orjson]`"""

import importlib
import os
import sys
from pathlib import Path

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from benchmarks.baselines import recipes


def on_all_cores() -> PipelineOptions:
    return PipelineOptions(
        [],
        runner="FnApiRunner",
        direct_running_mode="multi_processing",
        direct_num_workers=len(os.sched_getaffinity(0)),
    )


def main(recipe: str, source: str, output: str, parser: str = "json") -> None:
    with beam.Pipeline(options=on_all_cores()) as pipeline:
        if recipe == "photo":
            names = [str(path.relative_to(source)) for path in Path(source).glob("*/*")]
            records = pipeline | beam.Create(names) | beam.Map(recipes.photo, source)
        else:
            loads = importlib.import_module(parser).loads
            lines = pipeline | beam.io.ReadFromText(source)
            records = lines | beam.FlatMap(getattr(recipes, recipe), loads)
        suffix = ".tfrecord" if recipe == "photo" else ".tfrecord.gz"
        records | beam.io.WriteToTFRecord(f"{output}/part", file_name_suffix=suffix)


if __name__ == "__main__":
    main(*sys.argv[1:])
