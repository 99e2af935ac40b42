"""Reads what the commands wrote, with TensorFlow's own reader."""

import gzip
import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import xxhash

from pipeline.dataset import manifest

_GZIP_SAMPLE_BYTES = 100 << 20


def shards(dataset: Path) -> list[Path]:
    splits = manifest.load(str(dataset)).splits.values()
    return [dataset / shard.path for split in splits for shard in split.shards]


def examples(paths: Iterable[Path]) -> Iterator[Any]:
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0")
    import tensorflow as tf

    for path in paths:
        records = tf.data.TFRecordDataset(str(path), "GZIP" if path.suffix == ".gz" else "")
        for batch in records.batch(1024).as_numpy_iterator():
            yield from map(tf.train.Example.FromString, batch)


def digest(paths: Iterable[Path]) -> tuple[int, int]:
    """The number of records, and a sum of their hashes that ignores order and empty features."""
    count = total = 0
    for example in examples(paths):
        features = example.features.feature
        for name in [name for name, feature in features.items() if feature.ByteSize() <= 2]:
            del features[name]
        total += xxhash.xxh3_64_intdigest(example.SerializeToString(deterministic=True))
        count += 1
    return count, total


def size_against_zlib(paths: Iterable[Path]) -> float:
    """The size of the first gzip shards over what zlib makes of them at level 6."""
    ours = theirs = raw = 0
    for path in paths:
        compressor = zlib.compressobj(6)
        with gzip.open(path) as file:
            while chunk := file.read(1 << 20):
                raw += len(chunk)
                theirs += len(compressor.compress(chunk))
        theirs += len(compressor.flush())
        ours += path.stat().st_size
        if raw > _GZIP_SAMPLE_BYTES:
            break
    return ours / theirs
