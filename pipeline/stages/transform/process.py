"""The process that runs tensorflow-transform. It loads for seconds, so it can be started early.

It reads the name of a work folder and then Arrow streams, and answers with why it failed or null.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import IO, NamedTuple

from pipeline.errors import Failure


class _Process(NamedTuple):
    requests: IO[bytes]
    answers: IO[bytes]
    log: IO[bytes]


_waiting: list[_Process] = []


@contextmanager
def loading() -> Iterator[None]:
    """Starts the process for the next `analyzing`, here or in a fork of this process."""
    with _started() as process:
        _waiting.append(process)
        try:
            yield
        finally:
            with suppress(ValueError):
                _waiting.remove(process)


@contextmanager
def analyzing(work: str) -> Iterator[IO[bytes]]:
    """Gives the file to stream the batches to, and then waits for the result to be in `work`."""
    with nullcontext(_waiting.pop()) if _waiting else _started() as process:
        with suppress(BrokenPipeError):  # It failed, or needs no data. Its answer says which.
            process.requests.write(json.dumps(work).encode() + b"\n")
            yield process.requests
            process.requests.flush()
        if not (answer := process.answers.read()):
            process.log.seek(0)
            raise Failure(
                "tensorflow-transform stopped, perhaps killed for lack of memory. It ended with:\n"
                + process.log.read().decode(errors="replace")[-2000:]
            )
    if failure := json.loads(answer):
        raise Failure(failure)


@contextmanager
def _started() -> Iterator[_Process]:
    with tempfile.TemporaryFile() as log:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", __package__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=os.environ | {"CUDA_VISIBLE_DEVICES": "-1"},
        )
        assert child.stdin
        assert child.stdout
        try:
            yield _Process(child.stdin, child.stdout, log)
        finally:
            child.kill()
            child.communicate()
