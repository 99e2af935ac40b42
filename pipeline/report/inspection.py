"""What `shardmill inspect` finds in a dataset or in anyone's TFRecord files."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from pipeline.dataset import manifest, parsed, storage, transformed
from pipeline.errors import BadSettings, Failure, FileFault, printable, suggest
from pipeline.inputs import file_kinds, globs
from pipeline.report import samples

_SURVEYED_RECORDS = 1000
_SHOWN_CLASSES = 20
_RECORD_FILE = re.compile(r"tfrec|\.records?\b|-\d+-of-\d+")
_KINDS = {bytes: "bytes", float: "float", int: "int64"}


def inspect(
    paths: Sequence[str], count: int, split: str | None, version: str | None
) -> dict[str, Any]:
    """A description that JSON can hold, with `count` sample records."""
    paths = [storage.absolute(path).removesuffix(f"/{manifest.FILE_NAME}") for path in paths]
    files = []
    for path in paths:
        found = [] if storage.stat(storage.join(path, manifest.FILE_NAME)) else _record_files(path)
        if not found:
            about = manifest.load(path, version)
            if len(paths) > 1:
                raise BadSettings(f"{path} is a dataset. Inspect it by itself.")
            return _dataset(path, about, count, split)
        files += found
    if split or version:
        raise BadSettings(f"--split and --version need a dataset, and {paths[0]} has no manifest.")
    return _files(files, count)


def _record_files(path: str) -> list[storage.Entry]:
    if entry := storage.stat(path):
        return [entry]
    if storage.is_folder(path):
        found = [e for e in storage.walk(path) if _RECORD_FILE.search(e.path.rpartition("/")[2])]
    else:
        path, found = globs.expand(path)
    return [entry for entry in found if not file_kinds.is_junk(entry.path.removeprefix(path))]


def _dataset(root: str, about: manifest.Manifest, count: int, split: str | None) -> dict[str, Any]:
    if split is None:
        split = max(about.splits, key=lambda name: about.splits[name].num_records)
    if split not in about.splits:
        raise BadSettings(
            f"{root} has no split {split!r}, only {', '.join(about.splits)}."
            + suggest(split, about.splits)
        )
    records = samples.heads(about.shard_paths(root, split), count)
    return {
        **msgspec.to_builtins(about),
        "unused": transformed.unused(root, about),
        "records": [_plain(record) for record in records],
    }


def _files(files: Sequence[storage.Entry], count: int) -> dict[str, Any]:
    try:
        records = list(samples.heads([file.path for file in files], max(count, _SURVEYED_RECORDS)))
    except FileFault as fault:
        raise Failure(f"{fault} It is cut short, or is not a TFRecord file.") from None
    kinds: dict[str, set[str]] = defaultdict(set)
    lengths: dict[str, list[int]] = defaultdict(list)
    for record in records:
        for name, values in record.features.items():
            kinds[name].update(_KINDS[type(value)] for value in values[:1])
            lengths[name].append(len(values))
        for name, steps in record.sequences.items():
            kinds[name].update(f"sequence of {_KINDS[type(step[0])]}" for step in steps if step)
            lengths[name].append(len(steps))
    return {
        "record_type": "SequenceExample" if any(r.sequences for r in records) else "Example",
        "num_files": len(files),
        "num_bytes": sum(file.size for file in files),
        "num_surveyed": len(records),
        "features": {
            name: {
                "type": " or ".join(sorted(kinds[name])) or "empty",
                "num_present": sum(map(bool, lengths[name])),
                "min_length": min(lengths[name]),
                "max_length": max(lengths[name]),
            }
            for name in sorted(kinds)
        },
        "records": [_plain(record) for record in records[:count]],
    }


def _plain(record: parsed.Record) -> dict[str, list[Any]]:
    plain: dict[str, list[Any]] = {
        name: list(map(samples.plain, values)) for name, values in record.features.items()
    }
    for name, steps in record.sequences.items():
        plain[name] = [list(map(samples.plain, step)) for step in steps]
    return dict(sorted(plain.items()))


def as_text(found: dict[str, Any]) -> str:
    lines = [*(_dataset_lines(found) if "version" in found else _files_lines(found))]
    for number, record in enumerate(found["records"], 1):
        rows = [(name, samples.brief(values)) for name, values in record.items()]
        lines += _table(f"Record {number}", rows)
    return "\n".join(lines)


def _dataset_lines(found: dict[str, Any]) -> Iterator[str]:
    counts = ", ".join(f"{count:,} {name}" for name, count in found["counts"].items())
    yield f"Version {found['version']}, compression {found['compression']}: {counts}"
    yield from _table(
        "Splits",
        [
            (
                name,
                f"{split['num_records']:,} records",
                f"{len(split['shards']):,} shard(s)",
                f"{sum(shard['num_bytes'] for shard in split['shards']):,} bytes",
            )
            for name, split in found["splits"].items()
        ],
    )
    yield from _table(
        "Features",
        [
            (
                name,
                ("list of " if feature.get("is_list") else "") + feature["type"],
                f"in {feature.get('num_present', 0):,} records",
            )
            for name, feature in found["features"].items()
        ],
    )
    if found["unused"]:
        yield from _table("Features that a model does not use", list(found["unused"].items()))
    if label := found["label"]:
        rows = [
            (name, f"{n:,}") for name, n in zip(label["classes"], label["counts"], strict=False)
        ]
        if len(rows) > _SHOWN_CLASSES:
            rows[_SHOWN_CLASSES:] = [(f"({len(rows) - _SHOWN_CLASSES:,} more)", "")]
        yield from _table(f"Label {label['name']} ({label['task'].replace('_', '-')})", rows)


def _files_lines(found: dict[str, Any]) -> Iterator[str]:
    yield f"{found['num_files']:,} file(s) of {found['record_type']}, {found['num_bytes']:,} bytes"
    yield from _table(
        f"Features of the first {found['num_surveyed']:,} records",
        [
            (
                name,
                feature["type"],
                f"in {feature['num_present']:,} records",
                f"length {feature['min_length']:,} to {feature['max_length']:,}",
            )
            for name, feature in found["features"].items()
        ],
    )


def _table(title: str, rows: Sequence[Sequence[str]]) -> Iterator[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    yield f"\n{printable(title)}"
    for row in cells:
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()
