"""JSON values to typed Arrow columns. Nothing is rounded, zeroed or respelled without a word."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from enum import IntFlag, auto
from itertools import chain
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.dataset.manifest import FeatureType
from pipeline.errors import BadRecord
from pipeline.inputs.leaves import flatten

Storage = Literal["int", "float", "text"]
ARROW_TYPES = {"int": pa.int64(), "float": pa.float32(), "text": pa.binary()}

FLOAT32_LIMIT = 3.4028235677973366e38
"""The least number that float32 rounds to infinity."""
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,4})?", re.ASCII)
_NOTHING = ("", "nan", "infinity", "-infinity")


class Kind(IntFlag):
    """What a feature's values were seen to be. It is a union, so their order cannot matter."""

    BOOL = auto()
    INT = auto()
    FLOAT = auto()
    TEXT = auto()
    LIST = auto()

    @classmethod
    def of(cls, storage: Storage) -> "Kind":
        return cls[storage.upper()]

    @property
    def storage(self) -> Storage | None:
        """The narrowest type that holds them all."""
        if self & Kind.TEXT:
            return "text"
        if self & Kind.FLOAT:
            return "float"
        return "int" if self & (Kind.INT | Kind.BOOL) else None

    def casts_to(self, storage: Storage) -> bool:
        """Whether a cast of a column of these gives what reading it as `storage` would have."""
        allowed = {
            "int": Kind.BOOL | Kind.INT,
            "float": Kind.BOOL | Kind.INT | Kind.FLOAT,
            "text": Kind.INT | Kind.TEXT,
        }
        return not self & ~(allowed[storage] | Kind.LIST)


_KINDS = {bool: Kind.BOOL, int: Kind.INT, float: Kind.FLOAT, str: Kind.TEXT, dict: Kind.TEXT}


def storage_of(feature_type: FeatureType) -> Storage:
    return feature_type if feature_type in ("int", "float") else "text"


def storages_of(types: Mapping[str, FeatureType]) -> dict[str, Storage]:
    return {name: storage_of(each) for name, each in types.items()}


class Spellings:
    """A float parser that remembers how each was written, since as text 1.10 is not 1.1."""

    class Needed(Exception):
        """Text must be made from floats that were parsed without this."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[float, str]] = {}

    def parse(self, text: str) -> float:
        value = float(text)
        self._seen[id(value)] = value, text
        return value

    def of(self, value: float) -> str:
        return self._seen[id(value)][1] if id(value) in self._seen else repr(value)


def to_column(
    values: list, storage: Storage | None, spellings: Spellings | None
) -> tuple[pa.Array, Kind, dict[int, str]]:
    """The column, what it held, and the rows that do not fit `storage`, each with the reason.

    With no `storage`, the values' own narrowest type is used.
    """
    types = set(map(type, values))
    if dict in types:
        values = [None if value == {} else value for value in values]
        types = set(map(type, values))
    if list not in types:
        return _scalars(values, types, storage, spellings)

    rows = [v if type(v) is list else () if v is None else (v,) for v in values]
    items = list(chain.from_iterable(rows))
    types = set(map(type, items))
    if types & {list, type(None)}:
        rows = [flatten(list(row)) for row in rows]
        items = list(chain.from_iterable(rows))
        types = set(map(type, items))
    column, kind, faults = _scalars(items, types, storage, spellings)
    ends = np.cumsum(np.fromiter(map(len, rows), np.int64, len(rows)))
    faults = {int(np.searchsorted(ends, at, "right")): reason for at, reason in faults.items()}
    if any(type(value) is list and row for value, row in zip(values, rows, strict=True)):
        kind |= Kind.LIST
    starts = np.append(0, ends)
    if column.null_count:
        kept = np.cumsum(column.is_valid().to_numpy(zero_copy_only=False))
        starts, column = np.append(0, kept)[starts], column.drop_null()
    lists = lists_of(column, np.diff(starts))
    return lists if kind & Kind.LIST else _first_of_each(lists), kind, faults


def cast(column: pa.Array, storage: Storage, is_list: bool) -> pa.Array:
    """A column from `to_column`, widened to the type that all the records settled on."""
    if pa.types.is_list(column.type):
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        items = cast(column.flatten(), storage, is_list=False)
    else:
        if storage == "float" and column.type == pa.int64():
            column = column.cast(pa.float64(), safe=False)  # Rounds as a Python float would.
        if storage == "text" and column.type != pa.binary():
            column = column.cast(pa.string())
        column = column.cast(ARROW_TYPES[storage])
        if not is_list:
            return column
        lengths, items = column.is_valid().to_numpy(zero_copy_only=False), column.drop_null()
    return lists_of(items, lengths)


def lists_of(items: pa.Array, lengths: np.ndarray) -> pa.ListArray:
    """An empty list is a missing value."""
    starts = np.append(0, np.cumsum(lengths))
    return pa.ListArray.from_arrays(starts, items, mask=pa.array(lengths == 0))


def _first_of_each(lists: pa.ListArray) -> pa.Array:
    missing = lists.is_null().to_numpy(zero_copy_only=False)
    return lists.values.take(pa.array(lists.offsets.to_numpy()[:-1], mask=missing))


def _scalars(
    values: list, types: set[type], storage: Storage | None, spellings: Spellings | None
) -> tuple[pa.Array, Kind, dict[int, str]]:
    types = types - {type(None)}
    kind = Kind(sum({_KINDS[each] for each in types}))
    if not kind:
        return pa.nulls(len(values)), kind, {}

    with suppress(OverflowError, UnicodeEncodeError, pa.ArrowInvalid):  # Left to the slow path.
        target = storage or kind.storage
        stored = Kind.of(storage) if storage else kind
        if (types, target) in (({int}, "int"), ({str}, "text")):
            return pa.array(values, ARROW_TYPES[str(target)]), stored, {}
        if (types, target) == ({bool}, "int"):
            return pa.array(values, pa.bool_()).cast(pa.int64()), stored, {}
        if types <= {int, float} and target == "float":
            column = pa.array(values, pa.float64()).cast(pa.float32())
            if pc.all(pc.is_finite(column)).as_py():
                return column, stored, {}

    if any(type(value) is int and not _fits_int64(value) for value in values):
        kind |= Kind.TEXT
    target = storage or kind.storage or "text"
    if storage or target == "text":
        kind = Kind.of(target)
    if target == "text" and float in types and spellings is None:
        raise Spellings.Needed
    converters: dict[str, Callable[[Any], Any]] = {
        "int": _as_int,
        "float": _as_float,
        "text": lambda value: _as_text(value, spellings),
    }
    convert, converted, faults = converters[target], [], {}
    for at, value in enumerate(values):
        try:
            converted.append(None if value is None else convert(value))
        except BadRecord as fault:
            converted.append(None)
            faults[at] = str(fault)
    return pa.array(converted, ARROW_TYPES[target]), kind, faults


def _fits_int64(value: int | Decimal) -> bool:
    return -(2**63) <= value < 2**63


def _as_number(value: Any, wanted: str) -> Decimal | None:
    if type(value) is str:
        if value.strip().lower() in _NOTHING:
            return None
        if _NUMBER.fullmatch(value.strip()):
            return Decimal(value)
    elif type(value) is not dict:
        return Decimal(value)
    raise BadRecord(f"not {wanted}: {_show(value)}")


def _as_int(value: Any) -> int | None:
    if (number := _as_number(value, "an int")) is None:
        return None
    if not _fits_int64(number):
        raise BadRecord(f"too large for int64: {_show(value)}")
    if number != int(number) or (type(value) is float and abs(value) > 2**53):
        raise BadRecord(f"not an int: {_show(value)}")
    return int(number)


def _as_float(value: Any) -> float | None:
    if (number := _as_number(value, "a float")) is None:
        return None
    if abs(float(number)) >= FLOAT32_LIMIT:
        raise BadRecord(f"too large for float32: {_show(value)}")
    return float(number)


def _as_text(value: Any, spellings: Spellings | None) -> bytes:
    if type(value) is float and spellings:
        value = spellings.of(value)
    try:
        return value.encode() if type(value) is str else msgspec.json.encode(value)
    except UnicodeEncodeError:
        raise BadRecord(f"invalid UTF-8 or a lone surrogate: {_show(value)}") from None


def _show(value: Any) -> str:
    return ascii(value)[:60]
