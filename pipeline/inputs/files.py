"""The files of a run, as they were listed."""

from typing import Literal

import msgspec


class InputFile(msgspec.Struct, frozen=True, array_like=True, gc=False):
    path: str
    """Absolute, or gs://."""
    size: int
    stamp: str
    """As in `storage.Entry`. Empty for an image that a CSV names but that does not exist."""
    name: str
    """The path relative to the input that led to it."""
    split: str | None = None
    """The split that the user assigned."""
    labels: tuple[str, ...] = ()
    """An image's class folder, or its labels in the CSV."""
    key: str | None = None
    """An image's value in the CSV column that --key names."""


class Listing(msgspec.Struct):
    kind: Literal["json", "images"]
    files: list[InputFile]
    """In the order of the inputs; within one, in the CSV's order or else by path. No repeats."""
    labelled_by: Literal["folder", "csv"] | None = None
