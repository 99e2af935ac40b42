"""One refresh at a time trains into a folder, and one that has died blocks nobody."""

import fcntl
import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from pipeline.dataset import storage
from pipeline.errors import Conflict, Failure

BEAT_SECONDS = 5.0
_BEATS_MISSED = 6


def hold(folder: str) -> AbstractContextManager[None]:
    """Raises `Conflict` if a living process holds the folder."""
    return _by_heartbeat(folder) if storage.is_remote(folder) else _by_lock(folder)


def _taken(folder: str) -> Conflict:
    return Conflict(f"Another refresh is at work in {folder}, so this one has stopped.")


@contextmanager
def _by_lock(folder: str) -> Iterator[None]:
    os.makedirs(folder, exist_ok=True)
    with open(os.path.join(folder, ".lease"), "w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _taken(folder) from None
        yield


@contextmanager
def _by_heartbeat(folder: str) -> Iterator[None]:
    """The holder keeps rewriting an object. Others watch it, so no two clocks need agree."""
    path = storage.join(folder, ".lease")
    seen = storage.stat(path)
    for _ in range(_BEATS_MISSED if seen else 0):
        time.sleep(BEAT_SECONDS)
        if storage.stat(path) != seen:
            raise _taken(folder)
    try:
        storage.swap(path, uuid.uuid4().bytes, seen.stamp if seen else None)
    except Conflict:
        raise _taken(folder) from None

    def beat() -> None:
        while not done.wait(BEAT_SECONDS):
            with suppress(OSError, Failure):  # The next may get through.
                storage.write(path, uuid.uuid4().bytes)

    done, beating = threading.Event(), threading.Thread(target=beat, daemon=True)
    beating.start()
    try:
        yield
    finally:
        done.set()
        beating.join()
        storage.delete(path)
