"""What a version was made from, so that the next run can tell what has changed."""

import msgspec
from isal import igzip

from pipeline.dataset import storage
from pipeline.dataset.manifest import version_folder
from pipeline.inputs.files import InputFile
from pipeline.stages.rules import Rules

FILE_NAME = "inputs.msgpack.gz"


class Ledger(msgspec.Struct, frozen=True):
    rules: Rules
    max_reject_rate: float
    transform: str | None
    files: list[InputFile]
    input_changed: str
    """When a run last found new or changed input, in ISO 8601."""
    num_appended: int = 0

    def save(self, path: str) -> None:
        storage.write(path, igzip.compress(msgspec.msgpack.encode(self), 1, mtime=0))


def read(path: str) -> Ledger:
    return msgspec.msgpack.decode(igzip.decompress(storage.read(path)), type=Ledger)


def path_of(root: str, version: str) -> str:
    return storage.join(root, version_folder(version), FILE_NAME)
