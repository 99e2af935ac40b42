"""The index of a shard: each record's identity and origin, sorted by identity.

It is how duplicates meet, across splits and versions, and how a later run finds an image that it
need not decode again.
"""

from collections.abc import Sequence

import msgspec
import numpy as np
import pyarrow as pa

from pipeline.dataset import storage
from pipeline.dataset.manifest import version_folder
from pipeline.stages import hashing, runs
from pipeline.stages.rules import Rules
from pipeline.stages.runs import Run
from pipeline.stages.table import Tags

FILE_NAME = "indexes.msgpack"
_MAX_JSON_COPIES = 8
"""Of one record in one portion, so that a million copies cannot fill an auditor's memory."""


class Index(msgspec.Struct, frozen=True):
    split: str
    shard: str
    run: Run


def of_rows(tags: Tags, first_row: int, rules: Rules) -> pa.RecordBatch:
    """For an image, whose file says where it came from, `position` is its row in the shard."""
    count, is_json = len(tags.place), rules.recipe.kind == "json"
    rows = pa.record_batch(
        {
            "identity": tags.identity,
            "is_key": np.zeros(count, bool),
            "label": tags.label,
            "file": tags.file,
            "position": tags.position if is_json else np.arange(first_row, first_row + count),
        }
    )
    if rules.splitting.key and rules.splitting.assigned:
        # The user's own splits can part the records of one key, which is a leak as well.
        _, firsts = np.unique(tags.key, return_index=True)
        keys = rows.set_column(0, "identity", pa.array(hashing.mix(tags.key)))  # Key 7 is not id 7.
        keys = keys.set_column(1, "is_key", pa.array(np.ones(count, bool)))
        rows = pa.concat_batches([rows, keys.take(firsts[(tags.key != tags.identity)[firsts]])])
    rows = runs.sort(rows)
    if not is_json:
        return rows
    identities = rows.column(0).to_numpy()
    wanted = np.ones(len(rows), bool)
    wanted[_MAX_JSON_COPIES:] = identities[_MAX_JSON_COPIES:] != identities[:-_MAX_JSON_COPIES]
    return rows if wanted.all() else rows.filter(wanted)


def save(root: str, version: str, indexes: Sequence[Index]) -> None:
    storage.write(_path(root, version), msgspec.msgpack.encode(indexes))


def load(root: str, version: str) -> list[Index]:
    return msgspec.msgpack.decode(storage.read(_path(root, version)), type=list[Index])


def _path(root: str, version: str) -> str:
    return storage.join(root, version_folder(version), FILE_NAME)
