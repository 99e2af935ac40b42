"""The report beside each version of a dataset. Its size and cost are bounded for any dataset."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from pipeline.dataset import storage
from pipeline.dataset.manifest import CLASS_TEXT, IMAGE, IMAGE_FILENAME, Duplicate, Manifest, Reject
from pipeline.report import pages, samples
from pipeline.report.changes import changes
from pipeline.report.statistics import FeatureStatistics, Statistics

T = TypeVar("T")

MAX_FEATURES = 60
MAX_CLASSES = 40
_BINS = 20
_SHEET_RECORDS = 300
_SHEET_CLASSES = 12
_THUMBNAIL_PIXELS = 112
_LOG_FILES = 8
_LOG_BYTES = 128 << 10
_VARYING = re.compile(r"""b?'[^']*'|b?"[^"]*"|\b\d[\d,.]*""")


class Thumbnail(NamedTuple):
    name: str
    image: bytes


class Histogram(NamedTuple):
    counts: list[int]
    edges: list[float]


def render(root: str, manifest: Manifest, statistics: Statistics, previous: Manifest | None) -> str:
    """The version's shards, rejects and duplicates must be in `root`; its manifest need not."""
    label = manifest.label
    classes = Counter(dict(zip(label.classes, label.counts, strict=False)) if label else {})
    largest = max(manifest.splits, key=lambda name: manifest.splits[name].num_records)
    shards = manifest.shard_paths(root, largest)
    is_images = manifest.recipe.kind == "images"
    rejects = _first_lines(root, manifest.rejects, Reject)
    duplicates = [manifest.duplicates.path] if manifest.duplicates.path else []
    return pages.fill(
        "dataset.html",
        name=root.rstrip("/").rpartition("/")[2],
        manifest=manifest,
        classes=classes.most_common(MAX_CLASSES),
        smallest_class=min(classes.items(), key=lambda item: item[1], default=None),
        features=[
            _feature(name, manifest, statistics.get(name, FeatureStatistics()))
            for name in list(manifest.features)[:MAX_FEATURES]
        ],
        sheet=_contact_sheet(shards) if is_images else {},
        records=[] if is_images else list(_sample_rows(shards)),
        num_rejects_seen=len(rejects),
        reasons=_by_reason(rejects),
        duplicates=_first_lines(root, duplicates, Duplicate),
        previous=previous,
        changes=list(changes(previous, manifest)) if previous else [],
    )


def _feature(name: str, manifest: Manifest, measured: FeatureStatistics) -> dict[str, Any]:
    feature = manifest.features[name]
    is_number = feature.type in ("int", "float")
    return {
        "name": name,
        "about": feature,
        "measured": measured,
        "is_number": is_number,
        "mean": measured.total / (measured.num_values or 1),
        "histogram": _histogram(measured.sample, feature.type == "int") if is_number else None,
        "commonest": Counter(measured.sample).most_common(5),
    }


def _histogram(sample: Sequence[Any], is_whole: bool) -> Histogram | None:
    values = np.array(sample, np.float64)
    values = values[np.isfinite(values)]
    if not len(values):
        return None
    low, span = values.min(), np.ptp(values)
    # Bins of whole numbers get a whole width, so that each can hold as many values as the next.
    width = math.ceil((span + 1) / _BINS) if is_whole else span / _BINS or 1
    counts = np.bincount(np.minimum((values - low) // float(width), _BINS - 1).astype(int))
    edges = [min(low + float(width) * index, low + span) for index in range(len(counts) + 1)]
    return Histogram(counts.tolist(), edges)


def _contact_sheet(shards: Sequence[str]) -> dict[str, list[Thumbnail]]:
    from pipeline.inputs.images import prepare  # JSON runs never load OpenCV.

    by_class = defaultdict(list)
    for record in samples.heads(shards, _SHEET_RECORDS):
        for name in record.features.get(CLASS_TEXT) or [b""]:
            by_class[name.decode()].append(record.features)
    shown = sorted(by_class, key=lambda name: -len(by_class[name]))[:_SHEET_CLASSES]
    each = 8 if len(shown) > 1 else 24
    return {
        name: [
            Thumbnail(
                record[IMAGE_FILENAME][0].decode(),
                prepare(record[IMAGE][0], _THUMBNAIL_PIXELS).encoded,
            )
            for record in by_class[name][:each]
        ]
        for name in sorted(shown)
    }


def _sample_rows(shards: Sequence[str]) -> Iterator[dict[str, str]]:
    for record in samples.heads(shards[:1], 5):
        yield {
            name: samples.brief([samples.plain(value) for value in values], 80)
            for name, values in record.features.items()
        }


def _first_lines(root: str, paths: Sequence[str], kind: type[T]) -> list[T]:
    """The whole lines at the starts of a few JSON Lines files."""
    lines = []
    for path in paths[:: max(1, math.ceil(len(paths) / _LOG_FILES))]:
        lines += storage.read(storage.join(root, path), 0, _LOG_BYTES).split(b"\n")[:-1]
    return [msgspec.json.decode(line, type=kind) for line in lines]


def _by_reason(rejects: Sequence[Reject]) -> list[list[Reject]]:
    """Groups the rejects whose reasons differ only in numbers and quoted values."""
    groups = defaultdict(list)
    for reject in rejects:
        groups[_VARYING.sub("", reject.reason)].append(reject)
    return sorted(groups.values(), key=len, reverse=True)
