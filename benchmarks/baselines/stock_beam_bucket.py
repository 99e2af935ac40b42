"""`python -m benchmarks.baselines.stock_beam_bucket gs://FOLDER OUTPUT`

Each worker reads one photo at a time. It keeps one client, where `FileSystems.open` would build a
new one for every file.
"""

import io
import sys
from collections.abc import Iterator

import apache_beam as beam
from apache_beam.io.gcp.gcsio import GcsIO
from apache_beam.options.pipeline_options import PipelineOptions
from google.cloud.storage import Client
from PIL import Image

from benchmarks.baselines import recipes
from benchmarks.harness import CORES


class ReadPhoto(beam.DoFn):
    def setup(self) -> None:
        self.storage = GcsIO(Client())

    def process(self, name: str, folder: str) -> Iterator[bytes]:
        with self.storage.open(f"{folder}/{name}") as file:
            encoded = recipes.shrink(Image.open(io.BytesIO(file.read())))
        yield recipes._example({"image/encoded": encoded, "image/filename": name})


def main(folder: str, output: str) -> None:
    listing = GcsIO(Client()).list_files(f"{folder}/")
    names = [path.removeprefix(f"{folder}/") for path, _ in listing]
    flags = ["--direct_running_mode=multi_processing", f"--direct_num_workers={CORES}"]
    with beam.Pipeline("FnApiRunner", PipelineOptions(flags)) as pipeline:
        records = pipeline | beam.Create(names) | beam.ParDo(ReadPhoto(), folder)
        records | beam.io.WriteToTFRecord(f"{output}/part", file_name_suffix=".tfrecord")


if __name__ == "__main__":
    main(*sys.argv[1:])
