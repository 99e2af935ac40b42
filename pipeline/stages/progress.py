"""Showing how far a run has got, from the notes that its workers leave in scratch."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import timedelta

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from pipeline.dataset import storage
from pipeline.errors import Failure
from pipeline.stages.plan import Plan

_TITLES = {"read": "Reading", "write": "Writing shards", "transform": "Fitting the transform"}
_LINE_SECONDS = 5


@contextmanager
def show(plan: Plan, total: int) -> Iterator[None]:
    """`total` is the bytes or images to read. A terminal gets bars, and a log plain lines."""
    console, finished = Console(stderr=True), threading.Event()
    columns = TextColumn("{task.description:21}"), BarColumn(), TextColumn("{task.fields[text]}")
    bars = Progress(*columns, console=console, transient=True, auto_refresh=False)

    def watch() -> None:
        started: dict[str, float] = {}
        tasks: dict[str, TaskID] = {}
        next_line = 0.0
        while True:
            with suppress(OSError, Failure):  # The run itself reports any trouble with storage.
                phase, done, whole = _latest(plan, total)
                now = time.monotonic()
                elapsed = now - started.setdefault(phase, now)
                text = _describe(phase, done, whole, elapsed, plan.rules.recipe.kind)
                if console.is_terminal:
                    if phase not in tasks:
                        for earlier in tasks.values():
                            bars.update(earlier, visible=False)
                        tasks[phase] = bars.add_task(_TITLES[phase], text=text)
                    bars.update(tasks[phase], completed=done, total=whole, text=text, refresh=True)
                elif time.monotonic() >= next_line:
                    console.out(f"{_TITLES[phase]}: {text}", highlight=False)
                    next_line = time.monotonic() + min(_LINE_SECONDS + elapsed / 20, 60)
            if finished.wait(2 if storage.is_remote(plan.root) else 0.25):
                return

    watcher = threading.Thread(target=watch, daemon=True)
    with bars if console.is_terminal else nullcontext():
        watcher.start()
        try:
            yield
        finally:
            finished.set()
            watcher.join()


def _latest(plan: Plan, to_read: int) -> tuple[str, int, int]:
    """The furthest phase that has begun, how much of it is done, and how much there is."""
    done: dict[str, dict[str, int]] = defaultdict(dict)
    totals = {"read": to_read}
    for note in storage.children(plan.own("progress")):
        phase, task, amount, more, *partial = note.split(".")
        if not partial:
            done[phase][task] = max(done[phase].get(task, 0), int(amount))
            totals[phase] = totals.get(phase, 0) + int(more)
    phase = [name for name in _TITLES if totals.get(name) or name == "read"][-1]
    return phase, sum(done[phase].values()), totals[phase]


def _describe(phase: str, done: int, total: int, seconds: float, kind: str) -> str:
    if phase == "transform":
        return f"{seconds:.0f} s so far"
    rate = done / seconds if seconds > 0.1 else 0
    left = f", {timedelta(seconds=round((total - done) / rate))} left" if rate else ""
    if phase == "write":
        return f"{done / total:.0%}{left}"
    if kind == "images":
        return f"{done:,} of {total:,} images" + (f", {rate:,.0f}/s{left}" if rate else "")
    return f"{decimal(done)} of {decimal(total)}" + (
        f", {decimal(int(rate))}/s{left}" if rate else ""
    )
