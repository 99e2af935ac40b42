"""Measuring features, and what follows from the measurements."""

import math
import re
from collections import Counter
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.dataset.manifest import IMAGE, Feature, FeatureType
from pipeline.inputs.values import Kind
from pipeline.report.statistics import FeatureStatistics, Statistics

_SAMPLE_VALUES = 4096
_SAMPLE_VALUES_IN_ALL = 100_000
_SAMPLE_CHARACTERS = 100
_CATEGORY_BYTES = 64
_MAX_CATEGORIES = 20_000
_LENGTHS_KEPT = 8
_USUAL_LENGTH_SHARE = 0.95
_ID_NAME = re.compile(r"(^|[_. -])(?i:id|uuid|guid)$|[a-z]I[dD]$")


def sample_size(num_features: int) -> int:
    return max(min(_SAMPLE_VALUES, _SAMPLE_VALUES_IN_ALL // max(num_features, 1)), 256)


def measure(batch: pa.RecordBatch, num_samples: int) -> Statistics:
    """The rows must be shuffled, which makes their head a uniform sample."""
    return {
        name: _measure(column, 0 if name == IMAGE else num_samples)
        for name, column in zip(batch.schema.names, batch.columns, strict=True)
        if column.null_count < len(column)
    }


def add(total: Statistics, more: Statistics) -> None:
    for name, new in more.items():
        if (old := total.get(name)) is None:
            total[name] = new
            continue
        extremes = [x for s in (old, new) for x in (s.minimum, s.maximum) if x is not None]
        total[name] = FeatureStatistics(
            num_present=old.num_present + new.num_present,
            num_values=old.num_values + new.num_values,
            min_length=min(old.min_length, new.min_length),
            max_length=max(old.max_length, new.max_length),
            lengths=_commonest(Counter(old.lengths) + Counter(new.lengths)),
            minimum=min(extremes),
            maximum=max(extremes),
            total=old.total + new.total,
            sample=_merge_samples(old, new),
        )


def describe_all(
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
        length=_usual_length(of) if is_list else None,
        is_identifier=name == "id" or (not is_content and _is_identifier(name, stored, of)),
        num_present=of.num_present,
    )


def _usual_length(of: FeatureStatistics) -> int | None:
    """A few flawed vectors leave an embedding what it is. Tags that mostly come alone are none."""
    if of.min_length == of.max_length:
        return of.max_length or None
    enough = _USUAL_LENGTH_SHARE * of.num_present
    return next((n for n, count in of.lengths.items() if n > 1 and count >= enough), None)


def _commonest(lengths: Counter[int]) -> dict[int, int]:
    return dict(lengths.most_common(_LENGTHS_KEPT))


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


def _measure(column: pa.Array, num_samples: int) -> FeatureStatistics:
    is_list = pa.types.is_list(column.type)
    values = column.flatten() if is_list else column
    counted = pc.list_value_length(column).drop_null().value_counts().to_pylist() if is_list else []
    lengths = Counter({each["values"]: each["counts"] for each in counted})
    is_text = values.type == pa.binary()
    amounts = pc.binary_length(values) if is_text else values.cast(pa.float64(), safe=False)
    extremes = pc.min_max(amounts).as_py()
    sample = values.drop_null()[:num_samples].to_pylist()
    if is_text:
        sample = [text[:_SAMPLE_CHARACTERS].decode(errors="ignore") for text in sample]
    return FeatureStatistics(
        num_present=len(column) - column.null_count,
        num_values=len(values) - values.null_count,
        min_length=min(lengths, default=1),
        max_length=max(lengths, default=1),
        lengths=_commonest(lengths),
        minimum=extremes["min"],
        maximum=extremes["max"],
        total=pc.sum(amounts).as_py(),
        sample=sample,
    )


def _merge_samples(old: FeatureStatistics, new: FeatureStatistics) -> list:
    """Both samples or, if that is too many, a part of each in proportion to what it stands for."""
    if len(old.sample) + len(new.sample) <= 2 * _SAMPLE_VALUES:
        return old.sample + new.sample
    from_old = round(_SAMPLE_VALUES * old.num_values / (old.num_values + new.num_values))
    return old.sample[:from_old] + new.sample[: _SAMPLE_VALUES - from_old]
