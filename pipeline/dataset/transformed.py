"""What a fitted transform takes and gives, written beside its graph for the trainer to read."""

from typing import Literal

import msgspec

from pipeline.dataset.manifest import Manifest

GRAPH = "transform_fn"
"""The folder of the SavedModel, as tensorflow-transform names it."""
FILE_NAME = "layout.json"
NUMBERS = "numbers"
"""The automatic transform's output of all numbers, in which a missing one is 0."""


class Output(msgspec.Struct):
    kind: Literal["numbers", "ids", "strings"]
    size: int = 0
    """The count of numbers in a record, or of the distinct ids."""


class Layout(msgspec.Struct):
    inputs: list[str]
    outputs: dict[str, Output]
    """Only those that a model may see."""


def withheld(manifest: Manifest) -> set[str]:
    """The features that would give a model the answer, or let it tell records apart."""
    names = {"id", manifest.splitting.key, manifest.label.name if manifest.label else None}
    return {name for name in manifest.features if name in names}
