"""Cutting the input into units of work. The cuts depend on the input alone."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import msgspec

from pipeline.dataset import storage
from pipeline.dataset.storage.local import modified_ns
from pipeline.inputs import records
from pipeline.inputs.files import InputFile
from pipeline.inputs.records import Part
from pipeline.inputs.source import Source

T = TypeVar("T")
Numbered = tuple[int, InputFile]
"""A file, with its index in the version's list of input files."""

_UNIT_COST = (8 << 20, 256 << 20)
_UNITS_PER_RUN = 64
_SPLITTABLE_BYTES = 1 << 20
_MAY_GROW = 1000
"""Letting a log grow takes a look at its end, so only this many of the newest files get one."""


class JsonUnit(msgspec.Struct, frozen=True, tag=True):
    """One range of a large file, or several whole files."""

    parts: list[Part]
    files: list[int]
    split: str | None

    @property
    def size(self) -> int:
        return sum(part.end - part.start for part in self.parts)


class Stored(msgspec.Struct, frozen=True):
    """Where a previous version holds a unit's images, already decoded and shrunk."""

    shard: str
    rows: list[int]
    identities: list[int]


class ImageUnit(msgspec.Struct, frozen=True, tag=True):
    images: list[InputFile]
    files: list[int]
    stored: Stored | None = None

    @property
    def size(self) -> int:
        return len(self.images)

    @property
    def split(self) -> str | None:
        return self.images[0].split


Unit = JsonUnit | ImageUnit


def for_json(files: Sequence[Numbered], array: str | None) -> list[Unit]:
    def cut(numbered: Numbered) -> list[tuple[int, InputFile, Part]]:
        number, file = numbered
        source = Source(file.path, file.size, file.stamp)
        if file.path in may_grow:
            source = source.with_tail()
        looked_at = file.size > _SPLITTABLE_BYTES or file.path.endswith(".bz2")
        parts = records.split(source, array) if looked_at else [records.whole(source)]
        return [(number, file, part) for part in parts]

    local = (file for _, file in files if not storage.is_remote(file.path))
    may_grow = {f.path for f in heapq.nlargest(_MAY_GROW, local, lambda f: modified_ns(f.stamp))}
    remote = next((file.path for _, file in files if storage.is_remote(file.path)), "")
    cuts = list(storage.overlap(cut, files, near=remote))
    units: list[Unit] = [
        JsonUnit([part], [number], file.split)
        for parts in cuts
        if len(parts) > 1
        for number, file, part in parts
    ]
    uncut = [parts[0] for parts in cuts if len(parts) == 1]
    for group in _group(uncut, lambda item: item[1]):
        numbers, group_files, parts = zip(*group, strict=True)
        units.append(JsonUnit(list(parts), list(numbers), group_files[0].split))
    return units


def for_images(files: Sequence[Numbered]) -> list[Unit]:
    groups = _group(files, lambda item: item[1])
    return [ImageUnit([file for _, file in group], [n for n, _ in group]) for group in groups]


def _group(items: Sequence[T], file_of: Callable[[T], InputFile]) -> Iterator[list[T]]:
    """Consecutive files of one split, in groups that cost about the same."""
    total = sum(file_of(item).cost for item in items)
    target = min(max(total // _UNITS_PER_RUN, _UNIT_COST[0]), _UNIT_COST[1])
    group: list[T] = []
    cost = 0
    for item in items:
        if group and (cost >= target or file_of(item).split != file_of(group[0]).split):
            yield group
            group, cost = [], 0
        group.append(item)
        cost += file_of(item).cost
    if group:
        yield group


class Saved(msgspec.Struct, frozen=True, array_like=True):
    """Where a unit is. Beam deals out only this, as it may hold all that it deals in memory."""

    path: str
    start: int
    end: int
    size: int

    def load(self) -> Unit:
        return msgspec.msgpack.decode(storage.read(self.path, self.start, self.end), type=Unit)


def save(path: str, units: Iterable[Unit]) -> None:
    saved: list[Saved] = []
    with storage.create(path, durable=False) as file:
        for unit in units:
            start = file.tell()
            file.write(msgspec.msgpack.encode(unit))
            saved.append(Saved(path, start, file.tell(), unit.size))
    storage.write(f"{path}.index", msgspec.msgpack.encode(saved), durable=False)


def listed(path: str) -> list[Saved]:
    return msgspec.msgpack.decode(storage.read(f"{path}.index"), type=list[Saved])


def load(path: str) -> list[Unit]:
    return list(storage.overlap(Saved.load, listed(path), near=path))
