"""Measuring features: counts, extremes and a sample of values."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.dataset.manifest import IMAGE
from pipeline.report.statistics import FeatureStatistics, Statistics

_SAMPLE_VALUES = 4096
_SAMPLE_VALUES_IN_ALL = 100_000
_SAMPLE_CHARACTERS = 100
_LENGTHS_KEPT = 8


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


def _commonest(lengths: Counter[int]) -> dict[int, int]:
    return dict(lengths.most_common(_LENGTHS_KEPT))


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
