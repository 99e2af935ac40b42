"""Preprocessing with the transform, and feeding a trainer."""

import random
import subprocess
from pathlib import Path

import click
import orjson

from benchmarks import outputs
from benchmarks.harness import SHARDMILL, Bench, python, workload
from benchmarks.workloads import photos
from pipeline.dataset import manifest

FLOATS = ("price", "weight", "rating", "distance", "discount")
INTS = ("age", "visits", "items")
CATEGORIES = {"device": 5, "country": 200, "product": 5_000}
"""With the number of values that each has."""
LABEL = "outcome"
FEATURES = [f"--feature={name}" for name in (*FLOATS, *INTS, LABEL)] + [
    f"--feature={name}:category" for name in CATEGORIES
]


@workload
def transform(bench: Bench) -> None:
    source = _orders(bench)
    ours = bench.preprocess("--input", source, "--label", LABEL, *FEATURES)
    recipe = bench.baseline(
        "dict recipe", lambda out: python("benchmarks.baselines.dict_transform", source, out), ours
    )
    if recipe:
        described = manifest.load(str(ours.output))
        count = sum(1 for _ in outputs.examples(recipe.output.glob("part-*")))
        bench.check(count == described.counts.written, f"both wrote {count:,} records")
        learned = _vocabulary(ours.output / described.transform, "categories")
        theirs = set().union(*(_vocabulary(recipe.output, name) for name in CATEGORIES))
        values = {value.partition("=")[2] for value in learned}
        bench.check(values == theirs, f"both found the same {len(theirs):,} categories")


@workload
def input_rows(bench: Bench) -> None:
    flags = "--input", _orders(bench), "--label", LABEL, "--transform", "none"
    _feed(bench, flags, batch_size=1024, passes=4)


@workload
def input_photos(bench: Bench) -> None:
    _feed(bench, ("--input", photos.flowers(bench)), batch_size=64, passes=6)


def _feed(bench: Bench, flags: tuple[object, ...], batch_size: int, passes: int) -> None:
    def build(folder: Path) -> None:
        command = map(str, [SHARDMILL, "preprocess", "--output", folder, *flags])
        subprocess.run(list(command), check=True, capture_output=True)

    arguments = bench.input(bench.name, build), batch_size, passes
    ours = bench.ours(lambda _: python("benchmarks.read_split", *arguments))
    tutorial = python("benchmarks.baselines.tutorial_input", *arguments)
    if theirs := bench.baseline("tutorial", lambda _: tutorial, ours):
        (*our_sums, our_rate), (*their_sums, their_rate) = ours.said(), theirs.said()
        bench.check(our_sums == their_sums, f"both read the same {our_sums[0]:,} labels")
        click.echo(
            f"  without start-up: {our_rate:,.0f} against {their_rate:,.0f} examples/s, "
            f"{our_rate / their_rate:.2f}x"
        )


def _vocabulary(transform: Path, name: str) -> set[str]:
    return set((transform / "transform_fn" / "assets" / name).read_text().splitlines())


def _orders(bench: Bench) -> Path:
    def build(folder: Path) -> None:
        chance = random.Random(0)
        with (folder / "orders.jsonl").open("wb") as file:
            for _ in range(bench.scaled(1_000_000)):
                row = {name: round(chance.lognormvariate(2, 1), 3) for name in FLOATS}
                row |= {name: chance.randrange(100) for name in INTS}
                row |= {name: f"{name}-{chance.randrange(n)}" for name, n in CATEGORIES.items()}
                row[LABEL] = "kept" if row["price"] * row["rating"] > row["age"] else "returned"
                file.write(orjson.dumps(row) + b"\n")

    return bench.input("orders", build) / "orders.jsonl"
