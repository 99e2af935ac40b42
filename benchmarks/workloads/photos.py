"""Photos to 256 pixels."""

import io
import json
import math
import statistics
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import click
import cv2
import numpy as np
from PIL import Image, ImageOps

from benchmarks import outputs
from benchmarks.harness import CORES, Bench, Command, python, workload

_QUALITY_SAMPLE = 200


@workload
def web_photos(bench: Bench) -> None:
    _run(bench, flowers(bench))


@workload
def camera_photos(bench: Bench) -> None:
    _run(bench, copies(bench, "camera-photos", "camera/*.jpg", 600))


def flowers(bench: Bench) -> Path:
    return copies(bench, "web-photos", "flowers/*/*.jpg", 15_000)


def copies(bench: Bench, name: str, pattern: str, count: int) -> Path:
    """Real photos over and over in five class folders, each made distinct by a comment."""

    def build(folder: Path) -> None:
        photos = [path.read_bytes() for path in sorted(bench.data.glob(pattern))]
        for number in range(bench.scaled(count)):
            photo = photos[number % len(photos)]
            cut = 4 + int.from_bytes(photo[4:6])  # The first segment says what kind of JPEG it is.
            path = folder / f"class-{number % 5}" / f"{number:07}.jpg"
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(photo[:cut] + b"\xff\xfe\x00\x0a%08d" % number + photo[cut:])

    return bench.input(name, build)


def _run(bench: Bench, folder: Path) -> None:
    if not (bench.img2dataset or bench.only):
        raise click.UsageError("Give --img2dataset, or --only ours.")
    ours = bench.preprocess("--input", folder)
    peer = bench.baseline("img2dataset", _img2dataset(bench, folder), ours)
    stock = bench.baseline(
        "stock Beam",
        lambda output: python("benchmarks.baselines.stock_beam", "photo", folder, output),
        ours,
    )
    sizes = []
    losses: list[float] = []
    for name, encoded in _pictures(outputs.shards(ours.output)):
        sizes.append((name, _sides(encoded)))
        if len(losses) < _QUALITY_SAMPLE and (loss := _loss(folder / name, encoded)) is not None:
            losses.append(loss)
    names = sorted(str(path.relative_to(folder)) for path in folder.glob("*/*"))
    bench.check(sorted(name for name, _ in sizes) == names, f"all {len(names):,} photos are there")
    if peer:
        same = sorted(_webdataset_sizes(peer.output, folder)) == sorted(sizes)
        bench.check(same, "img2dataset wrote the same photos at the same sizes")
    if stock:
        theirs = [(name, _sides(data)) for name, data in _pictures(stock.output.glob("part-*"))]
        bench.check(sorted(theirs) == sorted(sizes), "so did stock Beam")
    if losses:
        mean = statistics.mean(losses)
        bench.check(mean <= 1, f"resized photos are within 1 dB of stock Beam's ({-mean:+.2f} dB)")


def _img2dataset(bench: Bench, folder: Path) -> Command:
    def command(output: Path) -> list[object]:
        urls = [path.as_uri() for path in sorted(folder.glob("*/*"))]
        url_list = output.with_suffix(".txt")
        url_list.write_text("\n".join(urls) + "\n")
        # A shard is its unit of work, so each core gets the same number of them.
        num_shards = CORES * math.ceil(len(urls) / CORES / 10_000)
        return [
            f"{bench.img2dataset}/bin/img2dataset",
            f"--url_list={url_list}",
            f"--output_folder={output}",
            "--output_format=webdataset",
            "--image_size=256",
            "--resize_mode=keep_ratio",
            "--resize_only_if_bigger=True",
            "--encode_quality=90",
            f"--processes_count={CORES}",
            "--thread_count=4",
            f"--number_sample_per_shard={math.ceil(len(urls) / num_shards)}",
        ]

    return command


def _pictures(shards: Iterable[Path]) -> Iterator[tuple[str, bytes]]:
    for example in outputs.examples(shards):
        features = example.features.feature
        name, encoded = (
            features[f"image/{key}"].bytes_list.value[0] for key in ("filename", "encoded")
        )
        yield name.decode(), encoded


def _webdataset_sizes(output: Path, folder: Path) -> Iterator[tuple[str, list[int]]]:
    for path in output.glob("*.tar"):
        with tarfile.open(path) as tar:
            for member in tar:
                if member.name.endswith(".json") and (file := tar.extractfile(member)):
                    about = json.load(file)
                    name = about["url"].removeprefix(f"{folder.as_uri()}/")
                    yield name, sorted([about["width"], about["height"]])


def _sides(encoded: bytes) -> list[int]:
    """Sorted, because the baselines leave a turned photo on its side."""
    return sorted(Image.open(io.BytesIO(encoded)).size)


def _loss(original: Path, encoded: bytes) -> float | None:
    """How many dB further from a Lanczos resize ours is than stock's; None if not resized."""
    from benchmarks.baselines.recipes import shrink

    ours = Image.open(io.BytesIO(encoded))
    with Image.open(original) as image:
        if min(image.size) == min(ours.size):
            return None
        upright = ImageOps.exif_transpose(image).convert("RGB")
    best = np.asarray(upright.resize(ours.size, Image.Resampling.LANCZOS))
    stock = Image.open(io.BytesIO(shrink(upright)))
    return cv2.PSNR(np.asarray(stock), best) - cv2.PSNR(np.asarray(ours), best)
