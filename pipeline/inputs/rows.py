"""Raw JSON records to rows of typed features: the one path for preprocessing and prediction."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import pyarrow as pa

from pipeline.dataset.manifest import Feature, Recipe
from pipeline.errors import BadRecord
from pipeline.inputs import paths, values
from pipeline.inputs.leaves import TOO_DEEP, Leaves, column
from pipeline.inputs.values import Kind, Spellings, Storage

ID = "id"
_JSON_NAMES = {list: "an array", str: "a string", bool: "a boolean", type(None): "null"}


@dataclass
class Rows:
    """The records of one batch that parsed and passed --where."""

    indexes: list[int]
    """Where each row's record is in the batch."""
    ids: list[Any]
    raw: dict[str, list]
    """Each feature's values before typing."""
    columns: dict[str, pa.Array]
    kinds: dict[str, Kind]
    rejects: dict[int, str]
    """Reasons, by index in the batch. One that parsed still has a row, which is not valid."""


class RowReader:
    def __init__(
        self, recipe: Recipe, types: Mapping[str, Storage], label: str | None, *, only: bool = False
    ) -> None:
        """Features that are not in `types` are inferred, unless those are the `only` ones."""
        self._types, self._label = types, label
        nodes = {name: paths.parse(path) for name, path in recipe.paths.items()}
        where = paths.parse(recipe.where) if recipe.where else None
        self._features = nodes
        self._evaluate = {name: paths.compile_node(node) for name, node in nodes.items()}
        self._where = paths.compile_node(where) if where else None
        used = [*nodes.values(), paths.parse(ID), *([where] if where else [])]
        self._type = paths.record_type(paths.needed(used) if nodes else None)
        self._decode = msgspec.json.Decoder(self._type).decode
        self.leaves = Leaves(set(recipe.drop), types if only else None)

    def read(self, records: list[bytes]) -> Rows:
        try:
            return self._read(records, self._decode, None)
        except Spellings.Needed:
            spellings = Spellings()
            decoder = msgspec.json.Decoder(self._type, float_hook=spellings.parse)
            return self._read(records, decoder.decode, spellings)

    def _read(
        self, records: list[bytes], decode: Callable[[bytes], Any], spellings: Spellings | None
    ) -> Rows:
        rejects: dict[int, str] = {}
        try:
            parsed = list(map(decode, records))
        except (ValueError, RecursionError):
            parsed = _each(lambda record: _parse(record, decode, spellings), records, rejects)
        indexes = list(range(len(records)))
        if self._where:
            passed = map(paths.is_true, _each(self._where, parsed, rejects, "--where: "))
            indexes = [at for at, passes in enumerate(passed) if passes]
        if rejects or self._where:
            indexes = [at for at in indexes if at not in rejects]
            parsed = [parsed[at] for at in indexes]

        faults: dict[int, str] = {}
        raw = (
            self._select(parsed, faults) if self._features else self.leaves.columns(parsed, faults)
        )
        if self._label and "" in raw.get(self._label, ()):  # No label, so no reason to infer text.
            raw[self._label] = [None if value == "" else value for value in raw[self._label]]
        columns, kinds = {}, {}
        for name, found in raw.items():
            columns[name], kinds[name], unfit = values.to_column(
                found, self._types.get(name), spellings
            )
            faults |= {row: f"{name} is {reason}" for row, reason in unfit.items()}
        rejects |= {indexes[row]: reason for row, reason in faults.items()}
        return Rows(indexes, column(parsed, ID), raw, columns, kinds, rejects)

    def _select(self, parsed: list[dict], faults: dict[int, str]) -> dict[str, list]:
        raw = {}
        for name, node in self._features.items():
            if node["type"] == "field":
                raw[name] = column(parsed, node["value"])
            else:
                raw[name] = _each(self._evaluate[name], parsed, faults, f"{name}: ")
        return raw


class FeatureReader:
    """Reads new records as a finished dataset's were read, whatever its --where was."""

    def __init__(self, recipe: Recipe, features: Mapping[str, Feature]) -> None:
        self._features = features
        chosen = {name: path for name, path in recipe.paths.items() if name in features}
        types = values.storages_of({name: feature.type for name, feature in features.items()})
        self._reader = RowReader(Recipe("json", chosen), types, None, only=True)

    def read(self, records: list[bytes]) -> tuple[pa.RecordBatch, dict[int, str]]:
        """A row for each good record, in order, and the others' reasons by their index.

        Every column is a list, which is null where the value is missing.
        """
        rows = self._reader.read(records)
        columns = {}
        for name, feature in self._features.items():
            found = rows.columns.get(name, pa.nulls(len(rows.indexes)))
            columns[name] = values.cast(found, values.storage_of(feature.type), is_list=True)
            if not feature.is_list and rows.kinds.get(name, Kind(0)) & Kind.LIST:
                for at, length in zip(rows.indexes, found.value_lengths().tolist(), strict=True):
                    if (length or 0) > 1:
                        rows.rejects[at] = f"{name} has {length} values, where training had one"
        good = pa.array([at not in rows.rejects for at in rows.indexes], pa.bool_())
        return pa.record_batch(columns).filter(good), rows.rejects


def _each(
    function: Callable[[Any], Any], items: list, faults: dict[int, str], subject: str = ""
) -> list:
    """Maps the items, giving None for each that fails and adding its reason to `faults`."""
    results = []
    for at, item in enumerate(items):
        try:
            results.append(function(item))
        except (BadRecord, ValueError, TypeError, OverflowError) as error:  # As jmespath raises.
            results.append(None)
            faults.setdefault(at, subject + str(error)[:200].encode(errors="replace").decode())
    return results


def _parse(record: bytes, decode: Callable[[bytes], Any], spellings: Spellings | None) -> dict:
    try:
        return decode(record)
    except (ValueError, RecursionError):
        pass  # `json` is slower, but reads NaN, and leaves bad text to fail only if it is chosen.
    try:
        parsed = json.loads(
            record.decode(errors="surrogateescape"),
            parse_constant=lambda _: None,
            parse_float=spellings.parse if spellings else None,
        )
    except RecursionError:
        raise BadRecord(TOO_DEEP) from None
    except json.JSONDecodeError as error:
        found = error.doc[error.pos : error.pos + 30]
        where = f"character {error.pos + 1}, " + (ascii(found) if found else "its end")
        raise BadRecord(f"not valid JSON: {error.msg.removesuffix(' at')} at {where}") from None
    if type(parsed) is not dict:
        raise BadRecord(f"not a JSON object: {_JSON_NAMES.get(type(parsed), 'a number')}")
    return parsed
