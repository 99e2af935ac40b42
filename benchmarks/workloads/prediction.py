"""Batch prediction against the bare model, and the server against a plain Flask one."""

import asyncio
import json
import re
import socket
import subprocess
import time
import urllib.request
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click
import orjson
import psutil

from benchmarks import quality
from benchmarks.harness import ROOT, SHARDMILL, Bench, python, workload
from benchmarks.workloads import photos

CLIENTS = 32


@workload
def predict_rows(bench: Bench) -> None:
    def build(folder: Path) -> None:
        lines = (bench.data / "json/clinc150/test.jsonl").read_bytes().splitlines()
        with (folder / "rows.jsonl").open("wb") as file:
            for number in range(bench.scaled(500_000)):
                row = orjson.loads(lines[number % len(lines)]) | {"id": number}
                file.write(orjson.dumps(row) + b"\n")

    _predict(bench, _model(bench, "clinc150"), bench.input("utterances", build))


@workload
def predict_photos(bench: Bench) -> None:
    source = photos.copies(bench, "some-photos", "flowers/*/*.jpg", 600)
    _predict(bench, _model(bench, "flowers"), source)


def _predict(bench: Bench, model: Path, source: Path) -> None:
    def build(folder: Path) -> None:
        flags = f"--input={source}", f"--output={folder}", "--splits=train=1"
        subprocess.run([SHARDMILL, "preprocess", *flags], check=True, capture_output=True)

    dataset = bench.input(bench.name, build)
    flags = "--model", model, "--input", source, "--output"
    ours = bench.ours(lambda out: [SHARDMILL, "predict", *flags, out / "predictions.jsonl"])
    bare = python("benchmarks.baselines.bare_model", model, dataset)
    if theirs := bench.baseline("bare model", lambda _: bare, ours):
        with (ours.output / "predictions.jsonl").open("rb") as lines:
            labels = Counter(orjson.loads(line)["label"] for line in lines)
        bench.check(labels == theirs.said(), f"both gave the same {labels.total():,} labels")


@workload
def serve_rows(bench: Bench) -> None:
    model = _model(bench, "penguins")
    if bench.only == "inputs":
        return
    rows = json.loads((bench.data / "json/penguins.json").read_bytes())
    bodies = [json.dumps({"instances": [row]}).encode() for row in rows]
    count = bench.scaled(50_000)
    with _server(lambda port: [SHARDMILL, "serve", "--model", model, "--port", port]) as running:
        port, process = running
        _load(port, bodies, count // 2)  # Memory rises by about 10 MB at first, and then is level.
        before = process.memory_info().rss
        ours, our_rate = _load(port, bodies, count)
        growth = (process.memory_info().rss - before) / 1e6
    click.echo(f"  shardmill     {our_rate:8.0f} requests/s")
    bench.check(growth < 10, f"{count:,} requests, no errors, and memory grew {growth:.1f} MB")
    if bench.only == "ours":
        return
    with _server(lambda port: python("benchmarks.baselines.flask_server", model, port)) as running:
        _load(running[0], bodies, len(bodies))
        theirs, rate = _load(running[0], bodies, count // 10)
    click.echo(
        f"  Flask         {rate:8.0f} requests/s  shardmill is {our_rate / rate:.2f}x as fast"
    )
    bench.check(ours[: len(theirs)] == theirs, "both gave the same labels")


def _model(bench: Bench, name: str) -> Path:
    folder = bench.input(f"model-{name}", lambda work: quality.train(name, bench.data, work))
    return folder / "job" / "model"


@contextmanager
def _server(command: Callable[[int], list[object]]) -> Iterator[tuple[int, psutil.Process]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command(port))), cwd=ROOT, **quiet) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.2)
            yield port, psutil.Process(process.pid)
        finally:
            process.terminate()


def _load(port: int, bodies: list[bytes], count: int) -> tuple[list[str], float]:
    """Each request's label, and their rate. A full HTTP client would outweigh either server."""
    labels = [""] * count
    numbers = iter(range(count))

    async def client() -> None:
        writer = None
        for number in numbers:
            if writer is None:
                reader, writer = await asyncio.open_connection("127.0.0.1", port)
            body = bodies[number % len(bodies)]
            writer.write(
                b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
                b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
            )
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            reply = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            if head.split()[1] != b"200":
                raise click.ClickException(f"Request {number} failed: {reply!r}")
            labels[number] = orjson.loads(reply)["predictions"][0]["label"]
            if b"connection: close" in head:
                writer.close()
                writer = None

    async def clients() -> None:
        await asyncio.gather(*(client() for _ in range(CLIENTS)))

    start = time.perf_counter()
    asyncio.run(clients())
    return labels, count / (time.perf_counter() - start)
