"""One refresh at a time trains into a folder, and one that has died blocks nobody."""

import fcntl
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from pipeline.dataset import storage
from pipeline.errors import Conflict, Failure

BEAT_SECONDS = 5.0
_BEATS_MISSED = 6


def hold(folder: str) -> AbstractContextManager[Callable[[], None]]:
    """Raises `Conflict` if a living process holds the folder.

    So does the function that it gives, once this process has stalled and another has taken over.
    """
    return _by_heartbeat(folder) if storage.is_remote(folder) else _by_lock(folder)


def _taken(folder: str) -> Conflict:
    return Conflict(f"Another refresh is at work in {folder}, so this one has stopped.")


@contextmanager
def _by_lock(folder: str) -> Iterator[Callable[[], None]]:
    os.makedirs(folder, exist_ok=True)
    with open(os.path.join(folder, ".lease"), "w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _taken(folder) from None
        yield lambda: None


@contextmanager
def _by_heartbeat(folder: str) -> Iterator[Callable[[], None]]:
    """The holder keeps rewriting its name. Others watch it, so no two clocks need agree."""
    path, name = storage.join(folder, ".lease"), uuid.uuid4().bytes
    seen = storage.stat(path)
    for _ in range(_BEATS_MISSED if seen and seen.size else 0):
        time.sleep(BEAT_SECONDS)
        if storage.stat(path) != seen:
            raise _taken(folder)
    try:
        storage.swap(path, name, seen.stamp if seen else None)
    except Conflict:
        raise _taken(folder) from None

    def confirm() -> None:
        if storage.read(path) != name:
            raise _taken(folder)

    def rewrite(content: bytes) -> None:
        """Only while the lease is ours. If this fails, the next may not, or the lease lapses."""
        with suppress(OSError, Failure):
            if entry := storage.stat(path):
                confirm()
                storage.swap(path, content, entry.stamp)

    def beat() -> None:
        while not done.wait(BEAT_SECONDS):
            rewrite(name)

    done, beating = threading.Event(), threading.Thread(target=beat, daemon=True)
    beating.start()
    try:
        yield confirm
    finally:
        done.set()
        beating.join()
        rewrite(b"")  # An empty lease is free. Deleting it could remove another's.
