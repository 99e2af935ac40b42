"""What the values of each feature are like. Each shard is measured as it is written."""

import msgspec

from pipeline.dataset import storage
from pipeline.dataset.manifest import version_folder


class FeatureStatistics(msgspec.Struct):
    num_present: int = 0
    """Records with a value."""
    num_values: int = 0
    min_length: int = 0
    """The fewest values in a record that has any."""
    max_length: int = 0
    lengths: dict[int, int] = {}
    """Of a list, the commonest lengths, each with the number of records that have it."""
    minimum: float | None = None
    """Of numbers, their value; of text and images, their size in bytes."""
    maximum: float | None = None
    total: float = 0
    sample: list[int | float | str] = []
    """A uniform sample of the values, with text cut short. Images have none."""


Statistics = dict[str, FeatureStatistics]
FILE_NAME = "statistics.json"


def load(root: str, version: str) -> Statistics:
    path = storage.join(root, version_folder(version), FILE_NAME)
    return msgspec.json.decode(storage.read(path), type=Statistics)
