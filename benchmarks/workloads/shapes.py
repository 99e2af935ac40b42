"""Other shapes of input, timed alone, to show that none falls off the fast path."""

import gzip
import itertools
import shutil
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
import orjson

from benchmarks import outputs
from benchmarks.harness import Bench, workload
from benchmarks.workloads.dumps import ROW_FEATURES, posts, rows_file

_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
"""Where Debian's package dataset-fashion-mnist puts it."""


def _convert(bench: Bench, source: Path, count: int, *flags: str) -> None:
    ours = bench.preprocess("--input", source, *flags)
    written = sum(1 for _ in outputs.examples(outputs.shards(ours.output)))
    bench.check(written == count, f"the shards hold {count:,} records")


def _write_lines(path: Path, records: Iterable[object]) -> None:
    with path.open("wb") as file:
        file.writelines(orjson.dumps(record) + b"\n" for record in records)


@workload
def ten_records(bench: Bench) -> None:
    def build(folder: Path) -> None:
        _write_lines(folder / "ten.jsonl", itertools.islice(posts(bench, 1_000_000), 10))

    _convert(bench, bench.input("ten-records", build), 10)


@workload
def inferred_rows(bench: Bench) -> None:
    _convert(bench, rows_file(bench), bench.scaled(1_000_000))


@workload
def gzip_rows(bench: Bench) -> None:
    def build(folder: Path) -> None:
        with rows_file(bench).open("rb") as rows, gzip.open(folder / "rows.gz", "wb", 6) as file:
            shutil.copyfileobj(rows, file)

    _convert(bench, bench.input("gzip-rows", build), bench.scaled(1_000_000), *ROW_FEATURES)


@workload
def one_line_array(bench: Bench) -> None:
    def build(folder: Path) -> None:
        with rows_file(bench).open("rb") as rows, (folder / "rows.json").open("wb") as file:
            file.write(b"[" + next(rows).rstrip())
            file.writelines(b"," + line.rstrip() for line in rows)
            file.write(b"]")

    _convert(bench, bench.input("one-line-array", build), bench.scaled(1_000_000), *ROW_FEATURES)


@workload
def tiny_files(bench: Bench) -> None:
    def build(folder: Path) -> None:
        for post in posts(bench, 50_000):
            _write_lines(folder / f"{post['id']}.json", [post])

    _convert(bench, bench.input("tiny-files", build), bench.scaled(50_000), *ROW_FEATURES)


@workload
def long_lists(bench: Bench) -> None:
    def build(folder: Path) -> None:
        chance = np.random.default_rng(0)
        records = (
            {"id": number, "embedding": chance.normal(size=768).round(6).tolist()}
            for number in range(bench.scaled(50_000))
        )
        _write_lines(folder / "embeddings.jsonl", records)

    _convert(bench, bench.input("long-lists", build), bench.scaled(50_000))


def _write_pngs(folder: Path, labelled: Iterable[tuple[int, np.ndarray]], count: int) -> None:
    """One pixel tells the passes over the images apart."""
    images = list(labelled)
    for number in range(count):
        lap, index = divmod(number, len(images))
        label, pixels = images[index]
        pixels = pixels.copy()
        pixels[0, 0] ^= lap % 256
        (folder / str(label)).mkdir(exist_ok=True)
        cv2.imwrite(str(folder / str(label) / f"{number:07}.png"), pixels)


def _fashion_mnist() -> Iterable[tuple[int, np.ndarray]]:
    for part in "train", "t10k":
        labels = gzip.decompress((_FASHION_MNIST / f"{part}-labels-idx1-ubyte.gz").read_bytes())
        pixels = gzip.decompress((_FASHION_MNIST / f"{part}-images-idx3-ubyte.gz").read_bytes())
        images = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 28, 28)
        yield from zip(labels[8:], images, strict=True)


@workload
def png_photos(bench: Bench) -> None:
    count = bench.scaled(5_000)
    paths = sorted(bench.data.glob("flowers/*/*.jpg"))[:count]
    photos = ((number % 5, np.asarray(cv2.imread(str(path)))) for number, path in enumerate(paths))
    _convert(bench, bench.input("png-photos", lambda to: _write_pngs(to, photos, count)), count)


@workload
def tiny_images(bench: Bench) -> None:
    count = bench.scaled(70_000)
    source = bench.input("tiny-images", lambda to: _write_pngs(to, _fashion_mnist(), count))
    _convert(bench, source, count)


@workload
def many_classes(bench: Bench) -> None:
    count, classes = bench.scaled(20_000), min(1000, bench.scaled(2000))
    images = ((number % classes, pixels) for number, (_, pixels) in enumerate(_fashion_mnist()))
    _convert(bench, bench.input("many-classes", lambda to: _write_pngs(to, images, count)), count)
