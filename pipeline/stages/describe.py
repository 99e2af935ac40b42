"""Describe: what the measurements say each feature is, which decides how a model reads it."""

import math
import re
from collections import Counter
from collections.abc import Mapping

from pipeline.dataset.manifest import Feature, FeatureType
from pipeline.inputs.values import Kind
from pipeline.report.statistics import FeatureStatistics, Statistics

_CATEGORY_BYTES = 64
_MAX_CATEGORIES = 20_000
_USUAL_LENGTH_SHARE = 0.95
_EMBEDDING_LENGTH = 16
"""It is no accident when half of a feature's lists of floats share a length this great."""
_ID_NAME = re.compile(r"(^|[_. -])(?i:id|uuid|guid)$|[a-z]I[dD]$")


def features(
    kinds: Mapping[str, Kind],
    known: Mapping[str, FeatureType],
    declared: Mapping[str, FeatureType],
    measured: Statistics,
) -> dict[str, Feature]:
    """The manifest's features. A type is `known` if it was `declared`, or is kept from before."""
    return {
        name: _describe(
            name, kind, known.get(name), declared.get(name), measured.get(name, FeatureStatistics())
        )
        for name, kind in kinds.items()
        if kind.storage
    }


def _describe(
    name: str,
    kind: Kind,
    known: FeatureType | None,
    declared: FeatureType | None,
    of: FeatureStatistics,
) -> Feature:
    stored, is_list = kind.storage or "text", bool(kind & Kind.LIST)
    is_short = (of.maximum or 0) <= _CATEGORY_BYTES
    is_category = stored == "text" and is_short and _repeats(of)
    is_content = is_list or declared in ("text", "category", "float")
    return Feature(
        type=known or ("category" if is_category else stored),
        is_list=is_list,
        length=_usual_length(of, stored) if is_list else None,
        is_identifier=name == "id" or (not is_content and _is_identifier(name, stored, of)),
        num_present=of.num_present,
    )


def _usual_length(of: FeatureStatistics, stored: FeatureType) -> int | None:
    """A few flawed vectors leave an embedding what it is. Tags that mostly come alone are none."""
    if of.min_length == of.max_length:
        return of.max_length or None
    length, count = max(of.lengths.items(), key=lambda item: item[1])
    is_long = stored == "float" and length >= _EMBEDDING_LENGTH
    enough = (0.5 if is_long else _USUAL_LENGTH_SHARE) * of.num_present
    return length if length > 1 and count >= enough else None


def _repeats(of: FeatureStatistics) -> bool:
    """Whether values occur twice on average, in the sample or, as far as it tells, in the whole."""
    times = Counter(Counter(of.sample).values())
    distinct = times.total()
    # The values seen once and twice tell how many were never seen (Chao's estimate).
    in_whole = distinct + times[1] ** 2 / (2 * times[2]) if times[2] else math.inf
    return 0 < 2 * distinct <= len(of.sample) or in_whole <= min(of.num_values / 2, _MAX_CATEGORIES)


def _is_identifier(name: str, stored: FeatureType, of: FeatureStatistics) -> bool:
    unique = len(set(of.sample)) / len(of.sample) if of.sample else 0
    if _ID_NAME.search(name):
        return unique > 0.9
    if unique < 0.99 or len(of.sample) < 20:
        return False
    if stored == "int":  # A row number.
        return (of.maximum or 0) - (of.minimum or 0) < 1.1 * of.num_values
    # Prose has spaces or, in scripts that do without them, is not ASCII.
    codes = sum(str(value).isascii() and " " not in str(value) for value in of.sample)
    return stored == "text" and codes > 0.95 * len(of.sample)
