"""A process that imports Beam while the launcher does, and then forks Beam's local workers.

Beam would start each worker as a new interpreter once the launcher is ready, and so pay for the
imports twice in a row. The nursery also takes the workers with it when the launcher dies.
"""

import functools
import gc
import importlib
import os
import pkgutil
import select
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import NoReturn

from pipeline.stages import quick_start

_WATCH_SECONDS = 0.2
_TUNING = {
    # The workers already fill the cores, so libraries must not start threads of their own.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # One allocator, which reuses large buffers. Mapping them afresh cost a tenth of the time.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    "MALLOC_ARENA_MAX": "1",
}


class Nursery:
    """The launcher's end."""

    def __init__(self, modules: Sequence[str], context: str) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, context, *modules],
            stdin=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
            env=_TUNING | os.environ,
        )

    def start_worker(self, control_address: str, worker_id: str) -> None:
        assert self._process.stdin
        self._process.stdin.write(f"{control_address} {worker_id}\n".encode())

    def has_died(self) -> bool:
        return self._process.poll() is not None

    def close(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        self._process.wait()


def _serve(modules: list[str]) -> None:
    with quick_start.importing():
        for module in ("apache_beam.runners.worker.sdk_worker", *modules):
            importlib.import_module(module)
    gc.set_threshold(50_000)  # Parsed records have no cycles, and scanning them is wasted time.
    workers: set[int] = set()
    try:
        # Requests are short, so each arrives whole. The pipe ends when the launcher does.
        while not any(_has_failed(pid, workers) for pid in list(workers)):
            if select.select([0], [], [], _WATCH_SECONDS)[0]:
                if not (requests := os.read(0, 1 << 16).decode()):
                    break
                workers.update(os.fork() or _work(*line.split()) for line in requests.splitlines())
    finally:
        for pid in workers:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)  # So that `time` counts its work.
        os.killpg(0, signal.SIGKILL)


def _has_failed(pid: int, workers: set[int]) -> bool:
    ended, status = os.waitpid(pid, os.WNOHANG)
    workers.discard(ended)
    return status != 0


def _work(control_address: str, worker_id: str) -> NoReturn:
    from apache_beam.runners.worker import statesampler
    from apache_beam.runners.worker.sdk_worker import SdkHarness

    # Each phase ends by waiting for a sampler, which by default sleeps for 200 ms at a time.
    statesampler.StateSampler = functools.partial(statesampler.StateSampler, sampling_period_ms=20)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # The launcher gets each error, and reports it.
    try:
        SdkHarness(control_address, worker_id=worker_id, data_buffer_time_limit_ms=0).run()
        os._exit(0)
    finally:
        os._exit(1)


if __name__ == "__main__":
    with pkgutil.resolve_name(sys.argv[1])():
        _serve(sys.argv[2:])
