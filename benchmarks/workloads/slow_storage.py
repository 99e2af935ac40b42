"""Input in a bucket that takes 20 ms to answer. The emulator shares the cores."""

import os
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

from PIL import Image

from benchmarks import outputs
from benchmarks.harness import ROOT, SHARDMILL, Bench, Run, python, workload
from benchmarks.workloads import dumps, photos

LATENCY_SECONDS = 0.02
SMALL_SIDE = 128
PHOTOS = "gs://bucket/photos"


@workload
def slow_storage(bench: Bench) -> None:
    def build(folder: Path) -> None:
        originals = _web_photos(bench)
        for path in originals.glob("*/*"):
            small = folder / path.relative_to(originals)
            small.parent.mkdir(exist_ok=True)
            with Image.open(path) as image:
                image.thumbnail((SMALL_SIDE, SMALL_SIDE))
                image.save(small, quality=90, comment=path.stem)

    _run(bench, bench.input("bucket-thumbnails", build))


@workload
def slow_storage_photos(bench: Bench) -> None:
    _run(bench, _web_photos(bench))


@workload
def slow_storage_dump(bench: Bench) -> None:
    with _emulator(bench.work.resolve()) as bucket:
        (bucket / "dump.bz2").symlink_to(dumps.dump_file(bench).resolve())
        ours = _into_bucket(bench, bucket, "--input=gs://bucket/dump.bz2", *dumps.ENTITY_FEATURES)
    entities = outputs.examples(outputs.shards(ours.output))
    ids = sorted(int(each.features.feature["id"].bytes_list.value[0][1:]) for each in entities)
    bench.check(ids == list(range(1, len(ids) + 1)), f"each of {len(ids):,} ids is there once")


def _into_bucket(bench: Bench, bucket: Path, *flags: str) -> Run:
    def command(output: Path) -> list[object]:
        (bucket / "out").unlink(missing_ok=True)
        (bucket / "out").symlink_to(output.parent.resolve())
        return [SHARDMILL, "preprocess", "--output", f"gs://bucket/out/{output.name}", *flags]

    return bench.ours(command)


def _web_photos(bench: Bench) -> Path:
    return photos.copies(bench, "bucket-photos", "flowers/*/*.jpg", 5000)


def _run(bench: Bench, folder: Path) -> None:
    with _emulator(bench.work.resolve()) as bucket:
        (bucket / "photos").symlink_to(folder.resolve())

        ours = _into_bucket(bench, bucket, "--input", PHOTOS)
        stock = bench.baseline(
            "stock Beam",
            lambda output: python("benchmarks.baselines.stock_beam_bucket", PHOTOS, output),
            ours,
        )
    names = sorted(str(path.relative_to(folder)) for path in folder.glob("*/*"))
    bench.check(_names(outputs.shards(ours.output)) == names, f"all {len(names):,} are there")
    if stock:
        bench.check(
            _names(stock.output.glob("part-*")) == names, "stock Beam wrote the same photos"
        )


@contextmanager
def _emulator(work: Path) -> Iterator[Path]:
    """Points the commands that follow at it, and yields the folder behind gs://bucket."""
    with TemporaryDirectory(dir=work) as folder:
        command = list(map(str, python("tests.fakes.storage", folder, LATENCY_SECONDS)))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, cwd=ROOT, text=True, **pipes) as server:
            address = server.stdout.readline().strip()
            with mock.patch.dict(os.environ, STORAGE_EMULATOR_HOST=address):
                yield Path(folder, "bucket")


def _names(shards: Iterable[Path]) -> list[str]:
    found = (example.features.feature["image/filename"] for example in outputs.examples(shards))
    return sorted(name.bytes_list.value[0].decode() for name in found)
