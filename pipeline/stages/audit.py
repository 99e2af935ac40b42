"""Audit: duplicates, their conflicting labels, and leaks between splits, found in the indexes."""

import math
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np
import pyarrow as pa

from pipeline.stages import runs
from pipeline.stages.index import Index
from pipeline.stages.plan import Plan

MAX_EXAMPLES = 1000
_MAX_COPIES_SHOWN = 10


class Task(msgspec.Struct, frozen=True):
    low: int
    high: int
    indexes: list[Index]


class Example(msgspec.Struct, frozen=True):
    identity: int
    copies: list[tuple[int, int, str]]
    """The file, position and split of each."""
    is_conflict: bool
    is_leak: bool

    def rank(self) -> tuple[bool, bool, int]:
        return not self.is_leak, not self.is_conflict, self.identity


class Findings(msgspec.Struct):
    distinct: int = 0
    conflicts: int = 0
    leaks: int = 0
    examples: list[Example] = []

    def __add__(self, other: "Findings") -> "Findings":
        return Findings(
            self.distinct + other.distinct,
            self.conflicts + other.conflicts,
            self.leaks + other.leaks,
            sorted(self.examples + other.examples, key=Example.rank)[:MAX_EXAMPLES],
        )


def tasks(indexes: Sequence[Index]) -> Iterator[Task]:
    count = math.ceil(sum(index.run.num_bytes for index in indexes) / runs.MAX_RUN_BYTES * 3)
    for number in range(count):
        low, high = 2**64 * number // count, 2**64 * (number + 1) // count - 1
        pieces = ((index, index.run.between(low, high)) for index in indexes)
        yield Task(low, high, [Index(i.split, i.shard, run) for i, run in pieces if run])


def audit(plan: Plan, task: Task) -> Findings:
    return find(plan.root, task)


def find(root: str, task: Task) -> Findings:
    names = sorted({index.split for index in task.indexes})
    split_of = {index.run.path: names.index(index.split) for index in task.indexes}
    found = list(runs.read(root, [index.run for index in task.indexes], task.low, task.high))
    if not found:
        return Findings()
    rows = pa.concat_batches([batch for _, batch in found])
    splits = np.repeat([split_of[run.path] for run, _ in found], [len(b) for _, b in found])
    identities = rows["identity"].to_numpy()
    is_key = rows["is_key"].to_numpy(zero_copy_only=False)

    ordered = np.sort(identities)
    repeated = np.isin(identities, ordered[1:][ordered[1:] == ordered[:-1]])
    distinct = int((~repeated & ~is_key).sum())
    picked = np.flatnonzero(repeated)
    if not len(picked):
        return Findings(distinct)

    files, positions = rows["file"].to_numpy(), rows["position"].to_numpy()
    picked = picked[np.lexsort((abs(positions[picked]), files[picked], identities[picked]))]
    groups, starts, sizes = np.unique(identities[picked], return_index=True, return_counts=True)

    def differ(values: np.ndarray) -> np.ndarray:
        values = values[picked]
        return np.minimum.reduceat(values, starts) != np.maximum.reduceat(values, starts)

    are_records = ~np.logical_and.reduceat(is_key[picked], starts)
    leaks, conflicts = differ(splits), differ(rows["label"].to_numpy()) & are_records
    ranked = np.lexsort((~conflicts, ~leaks))
    examples = []
    for group in ranked[(are_records | leaks)[ranked]][:MAX_EXAMPLES]:
        members = picked[starts[group] : starts[group] + sizes[group]]
        _, one_of_each_split = np.unique(splits[members], return_index=True)
        shown = members[np.union1d(one_of_each_split, np.arange(len(members))[:_MAX_COPIES_SHOWN])]
        copies = [(int(files[at]), int(positions[at]), names[splits[at]]) for at in shown]
        examples.append(
            Example(int(groups[group]), copies, bool(conflicts[group]), bool(leaks[group]))
        )
    distinct += int(are_records.sum())
    return Findings(distinct, int(conflicts.sum()), int(leaks.sum()), examples)
