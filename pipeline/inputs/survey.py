"""A look at what fields a few records have, to help someone who does not know."""

import contextlib
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from pipeline.inputs import records
from pipeline.inputs.leaves import MAX_DEPTH
from pipeline.inputs.records import Part

_MAX_RECORDS = 200
_MAX_BYTES = 8 << 20


def first_records(parts: Iterable[Part], array: str | None) -> list[dict]:
    batches = (batch for part in parts for batch in records.Reader(part, array).batches())
    return parse(itertools.chain.from_iterable(batch.records for batch in batches))


def parse(raw: Iterable[bytes]) -> list[dict]:
    """The first few of these records that are valid."""
    parsed, size = [], 0
    for record in itertools.islice(raw, _MAX_RECORDS):
        with contextlib.suppress(ValueError, RecursionError):
            parsed.append(json.loads(record))
        if (size := size + len(record)) > _MAX_BYTES:
            break
    return [record for record in parsed if type(record) is dict]


def paths(parsed: Iterable[dict]) -> Counter[str]:
    """The JMESPath of each leaf, with the number of records that have it."""
    return Counter(path for record in parsed for path in dict.fromkeys(_leaves(record, "", 0)))


def records_array(parsed: list[dict]) -> str | None:
    """The dotted path of an array of objects that makes up nearly all of a document."""
    value: Any = parsed[0] if parsed else {}
    whole, keys = len(repr(value)), []
    while type(value) is dict and value:
        key = max(value, key=lambda name: len(repr(value[name])))
        keys.append(key)
        value = value[key]
    is_records = type(value) is list and len(value) > 1 and type(value[0]) is dict
    return ".".join(keys) if is_records and len(repr(value)) > 0.6 * whole else None


def _leaves(value: Any, path: str, depth: int) -> Iterator[str]:
    if depth > MAX_DEPTH or value is None:
        return
    if type(value) is dict:
        for key, inner in value.items():
            step = key if re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII) else json.dumps(key)
            yield from _leaves(inner, f"{path}.{step}" if path else step, depth + 1)
    elif type(value) is list:
        for inner in value:
            is_nested = type(inner) in (dict, list)
            yield from _leaves(inner, f"{path}[]" if is_nested else path, depth + 1)
    else:
        yield path


def is_table(records: list[dict]) -> bool:
    """Whether these are one object of like objects, by row number, as pandas writes by default."""
    outer = records[0] if len(records) == 1 else {}
    shapes = {tuple(inner) if type(inner) is dict else () for inner in outer.values()}
    if len(shapes) != 1 or not (shape := shapes.pop()):
        return False
    return any(len(keys) > 1 and all(map(str.isdigit, keys)) for keys in (shape, outer))
