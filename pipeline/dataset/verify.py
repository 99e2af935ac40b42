"""Checks that a dataset's files are what its manifest says."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from pipeline.dataset import storage, tfrecord, transformed
from pipeline.dataset.manifest import Manifest, Shard
from pipeline.errors import Conflict, Failure, FileFault


def verify(root: str, manifest: Manifest, on_shard: Callable[[Shard], object] = id) -> list[str]:
    """One sentence for each fault. `on_shard` is told of each shard that has been checked."""
    faults = [*_check_totals(manifest), *_check_other_files(root, manifest)]
    shards = [shard for split in manifest.splits.values() for shard in split.shards]
    # Reading and decompressing release the GIL, so threads keep the Python part fed.
    with ThreadPoolExecutor(8 if storage.is_remote(root) else 2) as pool:
        for shard, fault in zip(shards, pool.map(partial(_check_shard, root), shards), strict=True):
            on_shard(shard)
            faults += [fault] if fault else []
    return faults


def _check_shard(root: str, shard: Shard) -> str | None:
    path = storage.join(root, shard.path)
    entry = storage.stat(path)
    if entry is None:
        return f"{path} is missing."
    try:
        count = sum(map(len, tfrecord.read(path)))
    except (FileFault, Conflict) as fault:
        return str(fault)
    if (count, entry.size) != (shard.num_records, shard.num_bytes):
        return (
            f"{path} ends at byte {entry.size:,} after {count:,} records, but the manifest says "
            f"{shard.num_bytes:,} bytes and {shard.num_records:,} records."
        )
    return None


def _check_totals(manifest: Manifest) -> Iterator[str]:
    for name, split in manifest.splits.items():
        in_shards = sum(shard.num_records for shard in split.shards)
        if in_shards != split.num_records:
            yield f"Split {name} has {split.num_records:,} records, but its shards {in_shards:,}."
    counts = manifest.counts
    in_splits = sum(split.num_records for split in manifest.splits.values())
    if in_splits != counts.written or counts.read != in_splits + counts.rejected + counts.filtered:
        yield f"The manifest's counts do not add up: {counts}, with {in_splits:,} in the splits."


def _check_other_files(root: str, manifest: Manifest) -> Iterator[str]:
    rejects = [storage.join(root, path) for path in manifest.rejects]
    missing = [path for path in rejects if not storage.stat(path)]
    if not missing:
        lines = sum(chunk.count(b"\n") for path in rejects for chunk in storage.stream(path))
        if lines != manifest.counts.rejected:
            yield f"The rejects files have {lines:,} lines, not {manifest.counts.rejected:,}."
    if manifest.duplicates.path:
        path = storage.join(root, manifest.duplicates.path)
        missing += [] if storage.stat(path) else [path]
    yield from (f"{path} is missing." for path in missing)
    if manifest.transform:
        try:
            transformed.load(storage.join(root, manifest.transform))
        except Failure as fault:
            yield str(fault)
