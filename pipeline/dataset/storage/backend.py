"""What each kind of storage provides."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import BinaryIO, Protocol

import msgspec


class Entry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A file as it was when listed."""

    path: str
    size: int
    stamp: str
    """Changes whenever the content does: an object's generation, or a file's inode and times."""


class Backend(Protocol):
    """Local folders or Cloud Storage. A missing file raises `FileNotFoundError` in both."""

    reads_in_flight: int
    """How many small reads it takes to hide this storage's latency."""

    def stat(self, path: str) -> Entry | None:
        """The file at `path`; None if there is nothing, or a folder."""

    def children(self, folder: str) -> list[str]:
        """The sorted names of the files and folders directly in `folder`; none if it is absent."""

    def is_folder(self, path: str) -> bool: ...

    def walk(self, folder: str) -> Iterator[Entry]:
        """Every file below `folder`, in any order; none if it is absent."""

    def read(self, path: str, start: int, end: int | None, stamp: str | None) -> bytes:
        """The stored bytes in [start, end). Raises `Conflict` unless the file has `stamp`."""

    def create(self, path: str, durable: bool) -> AbstractContextManager[BinaryIO]:
        """A file to write, which appears whole when the block ends, or not at all."""

    def swap(self, path: str, data: bytes, stamp: str | None) -> None:
        """Replaces the file. Raises `Conflict` unless it has `stamp` (None: does not exist)."""

    def delete(self, path: str) -> None:
        """Removes the file, if it is there."""

    def delete_tree(self, folder: str) -> None:
        """Removes the folder and all below it, if it is there."""
