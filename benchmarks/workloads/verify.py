"""`shardmill verify` against merely reading the same shards with tf.data."""

import subprocess
from pathlib import Path

from benchmarks import outputs
from benchmarks.harness import SHARDMILL, Bench, python, workload
from benchmarks.workloads import dumps, photos
from pipeline.dataset import manifest


@workload
def verify_rows(bench: Bench) -> None:
    _run(bench, dumps.rows_file(bench))


@workload
def verify_photos(bench: Bench) -> None:
    _run(bench, photos.flowers(bench))


def _run(bench: Bench, source: Path) -> None:
    def build(folder: Path) -> None:
        command = [str(SHARDMILL), "preprocess", f"--input={source}", f"--output={folder}"]
        subprocess.run(command, check=True, capture_output=True)

    dataset = bench.input(bench.name, build)
    ours = bench.ours(lambda _: [SHARDMILL, "verify", dataset])
    reader = python("benchmarks.baselines.count_records", *outputs.shards(dataset))
    if theirs := bench.baseline("tf data", lambda _: reader, ours):
        said = theirs.output.with_suffix(".log").read_text().splitlines()[-1]
        count = manifest.load(str(dataset)).counts.written
        bench.check(said.startswith(f"{count} "), f"tf.data read them all: {said}")
