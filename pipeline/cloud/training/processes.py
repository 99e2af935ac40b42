"""Trainer processes that never outlive the process that started them."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from pipeline import cusolver

GRACE_SECONDS = 30
"""For a trainer to save a checkpoint once it is told to stop."""

_PR_SET_PDEATHSIG = 1


def _die_with_parent() -> None:
    if sys.platform == "linux":  # Covers kill -9, which gives the parent no chance to clean up.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def start(
    module: str, args: Sequence[str], path: Sequence[str], env: Mapping[str, str], **options: Any
) -> subprocess.Popen[Any]:
    """Runs `python -m`, importing from `path` first, so a user's `trainer` comes before ours."""
    folders = filter(None, [*path, os.environ.get("PYTHONPATH")])
    environment = {**os.environ, **cusolver.environment(), **env}
    environment["PYTHONPATH"] = os.pathsep.join(folders)
    environment.pop("PYTHONSAFEPATH", None)  # The user's own scripts may need their folder.
    return subprocess.Popen(
        [sys.executable, "-P", "-u", "-m", module, *args],
        env=environment,
        start_new_session=True,
        preexec_fn=_die_with_parent,
        **options,
    )


def wait(processes: Sequence[subprocess.Popen[Any]], seconds: float) -> None:
    """Until all have ended, or the time is up."""
    deadline = time.monotonic() + seconds
    with suppress(subprocess.TimeoutExpired):
        for process in processes:
            process.wait(deadline - time.monotonic())


def stop(processes: Sequence[subprocess.Popen[Any]], grace_seconds: float) -> None:
    """Ends the processes and any that they started."""
    try:
        for process in processes:
            process.terminate()
        wait(processes, grace_seconds)
    finally:
        for process in processes:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    cause = ", as happens when memory runs out" if -status == signal.SIGKILL else ""
    return f"was killed by {signal.Signals(-status).name}{cause}"
