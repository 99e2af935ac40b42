"""Storage in local folders."""

import errno
import fcntl
import glob
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from pipeline.dataset.storage.backend import Entry
from pipeline.errors import Conflict

PARTIAL_SUFFIX = ".shardmill-partial"


def _entry(path: str, status: os.stat_result) -> Entry:
    stamp = f"{status.st_ino}:{status.st_mtime_ns}:{status.st_ctime_ns}"
    return Entry(path, status.st_size, stamp)


def has_grown(listed: Entry, now: Entry) -> bool:
    """Whether `now` is the listed file itself, not a replacement, and has become longer."""
    return now.size > listed.size and now.stamp.split(":")[0] == listed.stamp.split(":")[0]


def modified_ns(stamp: str) -> int:
    return int(stamp.split(":")[1])


class Local:
    reads_in_flight = 2

    def stat(self, path: str) -> Entry | None:
        try:
            status = os.stat(path)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
                return None
            raise
        return _entry(path, status) if stat.S_ISREG(status.st_mode) else None

    def children(self, folder: str) -> list[str]:
        return sorted(os.listdir(folder)) if self.is_folder(folder) else []

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def walk(self, folder: str, above: frozenset[str] = frozenset()) -> Iterator[Entry]:
        real = os.path.realpath(folder)
        if real in above or not self.is_folder(folder):  # A link may lead back up the tree.
            return
        with os.scandir(folder) as children:
            for child in children:
                if child.is_dir():
                    yield from self.walk(child.path, above | {real})
                elif child.is_file() or child.is_symlink():
                    # A dangling link is listed, so that reading it fails by name.
                    with suppress(FileNotFoundError):
                        yield _entry(child.path, child.stat(follow_symlinks=child.is_file()))

    def read(self, path: str, start: int, end: int | None, stamp: str | None) -> bytes:
        with open(path, "rb") as file:
            file.seek(start)
            data = file.read(-1 if end is None else end - start)
            if stamp is not None and _entry(path, os.fstat(file.fileno())).stamp != stamp:
                raise Conflict(f"{path} has changed since it was listed.")
        return data

    @contextmanager
    def create(self, path: str, durable: bool) -> Iterator[BinaryIO]:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        partial = f"{path}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}"
        try:
            with open(partial, "wb") as file:
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            os.replace(partial, path)
        except BaseException as error:
            self.delete(partial)
            if isinstance(error, OSError) and error.errno and not error.filename:
                error.filename = path  # A full disk does not say which file it stopped.
            raise

    def swap(self, path: str, data: bytes, stamp: str | None) -> None:
        folder = os.path.dirname(path) or "."
        os.makedirs(folder, exist_ok=True)
        lock = os.open(folder, os.O_RDONLY)  # The lock dies with its holder and leaves no file.
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            current = self.stat(path)
            if (current.stamp if current else None) != stamp:
                raise Conflict(f"{path} was replaced by another run.")
            for left_by_a_kill in glob.glob(f"{glob.escape(path)}.*{PARTIAL_SUFFIX}"):
                os.remove(left_by_a_kill)
            with self.create(path, durable=True) as file:
                file.write(data)
            os.fsync(lock)
        finally:
            os.close(lock)

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            os.remove(path)

    def delete_tree(self, folder: str) -> None:
        shutil.rmtree(folder, ignore_errors=True)
