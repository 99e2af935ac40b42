"""Small JSON files that each hold one struct, laid out for people to read."""

from typing import TypeVar

import msgspec

from pipeline.dataset import storage
from pipeline.errors import Failure

T = TypeVar("T")


def encode(value: msgspec.Struct) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def write(path: str, value: msgspec.Struct) -> None:
    storage.write(path, encode(value))


def read(path: str, kind: type[T]) -> T | None:
    """None if there is no such file."""
    try:
        return msgspec.json.decode(storage.read(path), type=kind)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except msgspec.DecodeError as error:
        raise Failure(f"{path} is damaged, or another tool's ({error}).") from None
