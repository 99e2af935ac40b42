"""The stable hashes that decide each record's split and its place in the shuffle.

Changing any of them moves records between splits, in datasets that are already being refreshed.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest as of_bytes

from pipeline.inputs.leaves import flatten
from pipeline.stages.rules import Rules

HASH_BITS = 56
"""A record's place is its split's index, followed by this many bits of hash."""

MISSING = 0
_SPLIT, _ORDER, _SAMPLE = 1, 2, 3


def mix(hashes: np.ndarray, salt: int | np.ndarray = 0) -> np.ndarray:
    """New hashes, unrelated to those of any other salt (SplitMix64's finalizer)."""
    mixed = hashes + np.array(salt, np.uint64, ndmin=1) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ mixed >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return mixed ^ mixed >> np.uint64(31)


def of_values(values: list) -> np.ndarray:
    """A hash of each JSON value, in which 7, 7.0 and "7" are one, as they may be once typed."""
    types = set(map(type, values))
    if types <= {int, float, type(None)}:
        return _of_spellings(_spell_numbers(values), len(values))
    if types == {str}:
        try:
            return _of_spellings(map(str.encode, values), len(values))
        except UnicodeEncodeError:
            pass
    return _of_spellings(map(_spell, values), len(values))


def of_rows(columns: Mapping[str, list], num_rows: int) -> np.ndarray:
    """A hash of each row. Neither the order of the columns nor a missing value changes it."""
    total = np.zeros(num_rows, np.uint64)
    for name, values in columns.items():
        hashes = of_values(values)
        total += np.where(hashes == MISSING, hashes, mix(hashes, of_bytes(name.encode())))
    return total


def in_sample(keys: np.ndarray, rules: Rules) -> np.ndarray:
    return _draw(keys, rules, _SAMPLE) < rules.sample


def places(
    keys: np.ndarray, identities: np.ndarray, assigned: str | None, rules: Rules
) -> np.ndarray:
    """Each record's place: the key decides its split, and its identity its order there."""
    shares = rules.shares(assigned)
    indexes = np.array([rules.split_names.index(name) for name in shares], np.uint64)
    edges = np.cumsum(list(shares.values()))[:-1]
    splits = indexes[np.searchsorted(edges, _draw(keys, rules, _SPLIT), "right")]
    return _place(splits, mix(mix(identities, rules.splitting.seed), _ORDER))


def scatter(ordered: np.ndarray) -> np.ndarray | None:
    """New places for the repeats among sorted ones, which would otherwise all stay together."""
    repeats = np.append(False, ordered[1:] == ordered[:-1])
    if not repeats.any():
        return None
    salts = np.arange(len(ordered), dtype=np.uint64) + ordered.sum()
    return np.where(repeats, _place(ordered >> np.uint64(HASH_BITS), mix(ordered, salts)), ordered)


def _place(splits: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    return splits << np.uint64(HASH_BITS) | hashes >> np.uint64(64 - HASH_BITS)


def _draw(keys: np.ndarray, rules: Rules, purpose: int) -> np.ndarray:
    """A number in [0, 1) for each key."""
    return (mix(mix(keys, rules.splitting.seed), purpose) >> np.uint64(11)) / 2.0**53


def _of_spellings(spellings: Iterable[bytes], count: int) -> np.ndarray:
    hashes = np.fromiter(map(of_bytes, spellings), np.uint64, count)
    hashes[hashes == of_bytes(b"")] = MISSING
    return hashes


def _spell_numbers(numbers: list) -> list[bytes]:
    text = msgspec.json.encode(numbers)[1:-1] + b","
    return text.replace(b"-0.0,", b"0,").replace(b".0,", b",").replace(b"null", b"").split(b",")


def _spell(value: Any) -> bytes:
    if type(value) is list:  # As it will be stored, where [[7], null] and 7 are the same.
        value = items[0] if len(items := flatten(value)) == 1 else items
    if type(value) is str:
        return value.encode(errors="surrogatepass")
    if type(value) is float:
        return _spell_numbers([value])[0]
    if not value and value is not False and value != 0:
        return b""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return ascii(value).encode()
