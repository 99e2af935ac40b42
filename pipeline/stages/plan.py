"""The plan of one run. The launcher writes it to scratch, and the graph holds only its path."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from xxhash import xxh3_128_hexdigest

from pipeline import __version__
from pipeline.dataset import storage
from pipeline.dataset.manifest import Feature, FeatureType, Label, Manifest, version_folder
from pipeline.stages.drift import Limits
from pipeline.stages.rules import Rules

T = TypeVar("T")

RESHUFFLE_SHARE = 0.25
"""Appended shards hold only new records. Past this share, that skews training too much."""


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    root: str
    scratch: str
    """Relative to `root`. Every attempt at the same next version shares it, and so resumes."""
    attempt: str
    version: str
    parent: str | None
    dataset_id: str
    created: str
    rules: Rules
    max_reject_rate: float
    transform: str | None
    """"auto", the source of the user's file, or None."""
    limits: Limits | None
    previous: Manifest | None
    """The current version, unless the run was told to ignore it."""
    previous_stamp: str | None
    kept_features: dict[str, Feature]
    """The previous version's features that keep their type."""
    kept_label: Label | None
    has_only_additions: bool
    """The units hold only added inputs. The others are on standby, in case of a reshuffle."""
    num_appended: int
    """Records added since the last shuffle of the whole, with any that --max_classes left out."""

    def path(self, *parts: str) -> str:
        return storage.join(self.root, *parts)

    @property
    def folder(self) -> str:
        return version_folder(self.version)

    @property
    def known_types(self) -> dict[str, FeatureType]:
        """Those that are not inferred: declared, or kept from the previous version."""
        return {name: kept.type for name, kept in self.kept_features.items()} | self.rules.declared

    def own(self, name: str) -> str:
        """The path of a scratch file that is this attempt's alone."""
        return self.path(self.scratch, self.attempt, name)

    def once(self, step: str, key: Any, compute: Callable[[str], T], kind: type[T]) -> T:
        """The result of `compute(name)`, or the one that an earlier attempt left for this key.

        The name, relative to the dataset, is a prefix for any scratch files that it needs.
        """
        name = storage.join(self.scratch, step, digest(key))
        with suppress(FileNotFoundError, msgspec.DecodeError):  # The latter after a power cut.
            return msgspec.msgpack.decode(storage.read(self.path(name)), type=kind)
        result = compute(name)
        storage.write(self.path(name), msgspec.msgpack.encode(result), durable=False)
        return result

    def report(self, phase: str, task: int, done: int, total: int = 0) -> None:
        """Tells the launcher of progress, in a file's name, which it sees on any runner."""
        storage.write(self.own(f"progress/{phase}.{task}.{done}.{total}"), b"", durable=False)

    def save(self) -> None:
        storage.write(self.own("plan"), msgspec.msgpack.encode(self), durable=False)


@functools.lru_cache(1)
def load(path: str) -> Plan:
    return msgspec.msgpack.decode(storage.read(path), type=Plan)


def digest(value: Any) -> str:
    """Names work by what it depends on, which includes our own version."""
    return fingerprint((__version__, value))


def fingerprint(value: Any) -> str:
    return xxh3_128_hexdigest(msgspec.msgpack.encode(value))
