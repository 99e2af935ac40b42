"""What became of the records of a unit."""

from collections.abc import Mapping

import msgspec
import numpy as np
import pyarrow as pa

from pipeline.dataset.manifest import Counts, Reject
from pipeline.inputs.records import Receipt
from pipeline.inputs.values import Kind
from pipeline.stages import hashing, labels, table
from pipeline.stages.rules import Rules


class Rejected(msgspec.Struct, array_like=True):
    source: str
    position: int
    """As in `table.Tags`, but counted from the start of the unit's part. 0 for an image."""
    reason: str

    def describe(self, first_position: int) -> Reject:
        return Reject(self.source, describe_position(self.position, first_position), self.reason)


def describe_position(position: int, first_position: int = 0) -> str:
    if position > 0:
        return f"line {first_position + position}"
    return f"record {-position}" if position else "whole file"


class Group(msgspec.Struct, array_like=True):
    """A file, or a class of images: something that can be broken as a whole."""

    read: int = 0
    rejected: int = 0
    example: Rejected | None = None


class Tally(msgspec.Struct):
    counts: Counts = msgspec.field(default_factory=Counts)
    groups: dict[str, Group] = {}
    rejects: list[Rejected] = []
    """Those that have not yet been written out."""
    kinds: dict[str, Kind] = {}
    dropped: set[str] = set()
    classes: dict[str, int] | None = {}
    """Records by label, or None once the labels cannot be classes."""
    split_sizes: dict[int, int] = {}
    receipt: Receipt | None = None
    """Only for one range of a file. A whole file is checked as it is read."""
    progress: int = 0

    def read(self, group: str, count: int) -> None:
        self.counts.read += count
        self.groups.setdefault(group, Group()).read += count

    def reject(self, group: str, rejected: Rejected) -> None:
        self.counts.rejected += 1
        self.groups[group].rejected += 1
        self.groups[group].example = self.groups[group].example or rejected
        self.rejects.append(rejected)

    def keep(
        self, rules: Rules, tags: table.Tags, features: Mapping[str, pa.Array], valid: np.ndarray
    ) -> pa.RecordBatch:
        """The valid rows that have a label and are in the sample. The rest count as filtered."""
        wanted = valid & hashing.in_sample(tags.key, rules) if rules.sample < 1 else valid
        if rules.label:
            label = labels.without_blanks(features.get(rules.label, pa.nulls(len(valid))))
            features = {**features, rules.label: label}
            wanted = wanted & label.is_valid().to_numpy(zero_copy_only=False)
        batch = table.build(tags, features)
        if not wanted.all():
            batch = batch.filter(wanted)

        self.counts.written += len(batch)
        self.counts.filtered += int(valid.sum()) - len(batch)
        splits = (tags.place[wanted] >> np.uint64(hashing.HASH_BITS)).astype(np.intp)
        for split, size in enumerate(np.bincount(splits).tolist()):
            self.split_sizes[split] = self.split_sizes.get(split, 0) + size
        if rules.label and self.classes is not None and len(batch):
            self.classes = labels.add(
                self.classes, labels.count(table.features(batch)[rules.label])
            )
        return batch
