"""Trains with default settings on public data, and holds each test split's accuracy to a bar.

python -m benchmarks.quality penguins clinc150 flowers fashion-mnist --data FOLDER
"""

import gzip
import os
import subprocess
import tempfile
import time
from pathlib import Path

import click
import numpy as np
from PIL import Image

from benchmarks.harness import SHARDMILL
from pipeline.dataset import job, json_file

BARS = {"penguins": 0.95, "clinc150": 0.91, "flowers": 0.85, "fashion-mnist": 0.91}
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
"""Where Debian's package dataset-fashion-mnist puts it."""


def flags(name: str, data: Path, work: Path) -> list[str]:
    if name == "penguins":
        return [f"--input={data}/json/penguins.json", "--label=Species"]
    if name == "clinc150":
        splits = "train", "eval", "test"
        return ["--label=intent", *(f"--input={s}={data}/json/clinc150/{s}.jsonl" for s in splits)]
    if name == "flowers":
        return [f"--input={data}/flowers"]
    return [f"--input={_fashion_mnist_as_png(work / 'png')}"]


def train(name: str, data: Path, work: Path, *trainer_flags: str) -> Path:
    """Returns the job's folder."""
    dataset, folder = work / "dataset", work / "job"
    for arguments in (
        ["preprocess", f"--output={dataset}", *flags(name, data, work)],
        ["train", f"--data={dataset}", f"--job-dir={folder}", *trainer_flags],
    ):
        subprocess.run([SHARDMILL, *arguments], check=True, stdout=subprocess.DEVNULL)
    return folder


def _fashion_mnist_as_png(folder: Path) -> Path:
    for split, prefix in ("train", "train"), ("test", "t10k"):
        pixels = gzip.decompress((FASHION_MNIST / f"{prefix}-images-idx3-ubyte.gz").read_bytes())
        labels = gzip.decompress((FASHION_MNIST / f"{prefix}-labels-idx1-ubyte.gz").read_bytes())
        pictures = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 28, 28)
        for number, (picture, label) in enumerate(zip(pictures, labels[8:], strict=True)):
            path = folder / split / str(label) / f"{number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture).save(path)
    return folder


@click.command(help=__doc__)
@click.argument("names", nargs=-1, required=True, type=click.Choice(BARS))
@click.option("--data", required=True, envvar="SHARDMILL_TEST_DATA", type=Path)
def main(names: tuple[str, ...], data: Path) -> None:
    missed = []
    for name in names:
        start, cpu_start = time.monotonic(), sum(os.times()[2:4])
        with tempfile.TemporaryDirectory() as work:
            folder = train(name, data, Path(work))
            metrics = json_file.read(str(folder / job.METRICS_FILE), job.Metrics)
        click.echo(
            f"{name}: eval {metrics.eval.accuracy:.4f}, test {metrics.test.accuracy:.4f} on "
            f"{metrics.test.num_examples:,} (bar {BARS[name]}); {time.monotonic() - start:.0f} s, "
            f"{sum(os.times()[2:4]) - cpu_start:.0f} CPU s"
        )
        if metrics.test.accuracy < BARS[name]:
            missed.append(name)
    if missed:
        raise click.ClickException(f"Below the bar: {', '.join(missed)}")


if __name__ == "__main__":
    main()
