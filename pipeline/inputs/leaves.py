"""Features that nobody chose: every leaf field, with nested names joined by dots."""

from collections.abc import Collection, Iterator
from itertools import chain, repeat
from typing import Any

from pipeline.errors import Failure

MAX_FEATURES = 1000
MAX_DEPTH = 100
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
TOO_MANY = (
    f"The records have more than {MAX_FEATURES:,} different leaf fields, too many to make each a "
    "feature. Choose the ones that you need, as in:\n"
    "  --feature id --feature 'name=labels.en.value'\n"
    "or leave whole branches out with --drop. --dry_run lists the commonest paths."
)


class Leaves:
    """Turns records into one column of values for each leaf."""

    def __init__(self, drop: Collection[str], only: Collection[str] | None = None) -> None:
        """With `only`, the features are already known and any other leaf is ignored."""
        self._drop = drop
        self._only = None if only is None else {*chain.from_iterable(map(_branches, only))}
        self.dropped: set[str] = set()

    def columns(self, records: list[dict], faults: dict[int, str]) -> dict[str, list]:
        """Adds to `faults` the rows that cannot be read, with the reason."""
        columns: dict[str, list] = {}
        for name, values in self._fields("", records, faults, 1):
            if name in columns:
                values = _combine(name, columns[name], values, faults)
            columns[name] = values
            if len(columns) > MAX_FEATURES:
                raise Failure(TOO_MANY)
        return columns

    def _fields(
        self, prefix: str, parents: list, faults: dict[int, str], depth: int
    ) -> Iterator[tuple[str, list]]:
        """Each of `parents` is an object, a list of objects, or None."""
        if depth > MAX_DEPTH:
            faults.update({row: TOO_DEEP for row, parent in enumerate(parents) if parent})
            return
        are_objects = set(map(type, parents)) == {dict}
        objects = parents if are_objects else flatten(parents)
        for key in dict.fromkeys(chain.from_iterable(objects)):
            name = prefix + key
            if name in self._drop:
                self.dropped.add(name)
            elif not name.isascii() and not _is_unicode(name):
                for row, parent in enumerate(parents):
                    if any(key in item for item in flatten([parent])):
                        faults[row] = f"the key {name!a} is not valid UTF-8"
            elif self._only is None or name in self._only:
                if are_objects:
                    values = column(parents, key)
                else:
                    values = [_child(parent, key) for parent in parents]
                yield from self._leaves(name, values, faults, depth)

    def _leaves(
        self, name: str, values: list, faults: dict[int, str], depth: int
    ) -> Iterator[tuple[str, list]]:
        types = set(map(type, values))
        if list in types:
            inner = set(map(type, chain.from_iterable(v for v in values if type(v) is list)))
            types |= set(map(type, flatten(values))) if list in inner else inner
        if dict not in types:
            yield name, values
            return
        if types == {dict}:
            yield from self._fields(f"{name}.", values, faults, depth + 1)
            return
        if types - {dict, list, type(None)}:
            yield name, [_select(value, objects=False) for value in values]
        parents = [_select(value, objects=True) for value in values]
        yield from self._fields(f"{name}.", parents, faults, depth + 1)


def is_under(name: str, branches: Collection[str]) -> bool:
    """Whether the leaf is one of the branches, or lies in one."""
    return any(branch in branches for branch in _branches(name))


def column(objects: list[dict], key: str) -> list:
    return list(map(dict.get, objects, repeat(key)))


def flatten(values: list) -> list:
    """The values in nested lists, in order, without the nulls."""
    while list in set(map(type, values)):
        values = [item for value in values for item in (value if type(value) is list else (value,))]
    return [value for value in values if value is not None]


def _select(value: Any, objects: bool) -> Any:
    if type(value) is list:
        return [item for item in flatten(value) if (type(item) is dict) == objects]
    return value if (type(value) is dict) == objects else None


def _child(parent: Any, key: str) -> Any:
    if type(parent) is list:
        return [item[key] for item in parent if key in item]
    return parent.get(key) if parent else None


def _combine(name: str, first: list, second: list, faults: dict[int, str]) -> list:
    """Two spellings of one name, {"a.b": 1} and {"a": {"b": 1}}, which no record may both use."""
    for row, pair in enumerate(zip(first, second, strict=True)):
        if all(value not in (None, []) for value in pair):
            faults[row] = f"two different fields are both named {name!r}"
    return [b if a in (None, []) else a for a, b in zip(first, second, strict=True)]


def _branches(name: str) -> list[str]:
    return [name[:at] for at, letter in enumerate(name + ".") if letter == "."]


def _is_unicode(text: str) -> bool:
    return text.encode(errors="ignore").decode() == text
