"""The launcher's end of the host process. This module must stay quick to import."""

import atexit
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress

from pipeline.errors import Failure

BUCKETS = "pipeline.dataset.storage.gcs"
"""The module for gs://, which is slow to import."""

_TUNING = {
    # The workers already fill the cores, so libraries must not start threads of their own.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # One allocator, which reuses large buffers. Mapping them afresh cost a tenth of the time.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
    "MALLOC_ARENA_MAX": "1",
}
_LONGEST_SOCKET_FOLDER = 80
_DIED = (
    "A worker process died, most likely killed for lack of memory. The same command resumes; "
    "--direct_num_workers N makes it use fewer workers."
)


class Host:
    """Serves one `prepare` and one `run`. It starts to import Beam at once.

    Its sockets and temporary files are in one private folder, which either end's death removes.
    """

    def __init__(self, *modules: str) -> None:
        """`modules` are imported next, without waiting for `prepare`."""
        is_short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_SOCKET_FOLDER
        self._folder = tempfile.mkdtemp(prefix="mill", dir=None if is_short else "/tmp")
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __package__, self._folder, *modules],
                stdin=theirs.fileno(),
                start_new_session=True,
                env=_TUNING | os.environ | {"TMPDIR": self._folder},
            )

    def prepare(self, modules: tuple[str, ...], context: str, num_workers: int) -> None:
        """With one worker, the host does the work itself."""
        with suppress(ConnectionError):  # `run` reports it.
            self._connection.send((modules, context, num_workers))

    def run(self, graph: str, arguments: tuple[object, ...], beam_args: list[str]) -> None:
        try:
            self._connection.send((graph, arguments, beam_args))
            error = self._connection.recv()
        except (EOFError, ConnectionError):
            raise Failure(_DIED) from None
        if error:
            raise error

    def close(self) -> None:
        """Returns once no worker can write any more."""
        if self._connection.closed:
            return
        self._connection.close()
        self._process.wait()
        with suppress(ProcessLookupError):  # A host that was killed leaves its workers behind.
            os.killpg(self._process.pid, signal.SIGKILL)
        shutil.rmtree(self._folder, ignore_errors=True)


_early: list[Host] = []


def start_early(args: Sequence[str]) -> None:
    """For a command that is likely to run a graph, before it has even read its flags."""
    _early.append(host := Host(BUCKETS) if any("gs://" in arg for arg in args) else Host())
    atexit.register(host.close)


def take_early() -> Host | None:
    return _early.pop() if _early else None
