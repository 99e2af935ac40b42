"""Reading an input file as it was when it was listed, or not at all."""

from collections.abc import Iterator, Sequence

import msgspec

from pipeline.dataset import storage
from pipeline.dataset.storage.local import has_grown
from pipeline.errors import BadRecord, Conflict, FileFault
from pipeline.inputs import image_limits
from pipeline.inputs.files import InputFile

TAIL_BYTES = 64
_READ_AHEAD_BYTES = 4 << 20


class Source(msgspec.Struct, frozen=True, array_like=True, gc=False):
    path: str
    size: int
    stamp: str
    tail: bytes = b""
    """The last bytes within `size`. They tell a log that has grown from a file written anew."""

    def with_tail(self) -> "Source":
        tail = self._read(max(self.size - TAIL_BYTES, 0), self.size, None)
        return msgspec.structs.replace(self, tail=tail)

    def read(self, start: int = 0, end: int | None = None) -> bytes:
        end = self.size if end is None else min(end, self.size)
        if start >= end:
            return b""
        try:
            return self._read(start, end, self.stamp)
        except Conflict:
            data = self._read(start, end, None)
            if self._has_grown():
                return data
        raise FileFault(
            f"{self.path} was replaced during the run. Run again once nothing is writing to it."
        )

    def chunks(self, start: int, end: int, chunk_bytes: int) -> Iterator[bytes]:
        for offset in range(start, end, chunk_bytes):
            yield self.read(offset, min(offset + chunk_bytes, end))

    def ends_inside_a_line(self) -> bool:
        """Whether this is a log whose writer was in the middle of a line when we listed it."""
        return self._has_grown() and self._read(self.size, self.size + 1, None) not in b"\r\n"

    def _has_grown(self) -> bool:
        now = storage.stat(self.path) if self.tail else None
        listed = storage.Entry(self.path, self.size, self.stamp)
        return now is not None and has_grown(listed, now) and self.with_tail().tail == self.tail

    def _read(self, start: int, end: int, stamp: str | None) -> bytes:
        try:
            return storage.read(self.path, start, end, stamp=stamp)
        except FileNotFoundError:
            raise FileFault(
                f"{self.path} has gone: it was deleted during the run, or is a broken link."
            ) from None
        except PermissionError as error:
            raise FileFault(f"{self.path} cannot be read: {error.strerror or error}") from None


def read_images(files: Sequence[InputFile]) -> Iterator[bytes | BadRecord]:
    """Each file's bytes, read ahead of their use."""
    near = files[0].path
    # Handing a thread one local file costs more than reading it, so it gets several.
    step = 1 if storage.is_remote(near) else _READ_AHEAD_BYTES // max(1, *(f.size for f in files))
    step = min(max(step, 1), 64)
    groups = (files[at : at + step] for at in range(0, len(files), step))
    for group in storage.overlap(lambda some: list(map(_read_image, some)), groups, near=near):
        yield from group


def _read_image(file: InputFile) -> bytes | BadRecord:
    """The fault is returned, not raised, so that it keeps its place among reads that overlap."""
    try:
        image_limits.check_bytes(file.size)
    except BadRecord as fault:
        return fault
    return (
        Source(file.path, file.size, file.stamp).read() if file.stamp else BadRecord("no such file")
    )
