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

    @property
    def cost(self) -> int:
        """Roughly the work of converting it, as so many bytes of plain JSON."""
        to_open = 30_000 if self.path.startswith("gs://") else 10_000
        return to_open + self.size * (8 if self.path.endswith((".bz2", ".gz")) else 1)


class Listing(msgspec.Struct):
    kind: Literal["json", "images"]
    files: list[InputFile]
    """In the order of the inputs; within one, in the CSV's order or else by path. No repeats."""
    labelled_by: Literal["folder", "csv"] | None = None
