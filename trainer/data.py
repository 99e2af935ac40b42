"""A dataset's splits as `tf.data.Dataset`s."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import tensorflow as tf

from pipeline.dataset import manifest, storage, tfrecord, versions
from pipeline.dataset.manifest import IMAGE, Feature, Label, Manifest
from pipeline.errors import Failure, suggest
from pipeline.threads import num_cores
from trainer import pictures

WHOLE = (0, 1)
RUN_RECORDS = 512
RUN_BYTES = 256 << 10
"""Records travel in runs, as each step of a pipeline costs as much for one as for hundreds."""
SHORTEST_RUN = 32
"""Larger records travel alone, since regrouping runs copies their bytes several times."""
RUNS_HELD = 128
RUNS_MIXED = 32
BATCHES_AHEAD = 4
SHARDS_AT_ONCE = 16
CORES = num_cores()

_DTYPES = {"int": tf.int64, "float": tf.float32}


def load_split(
    root: str,
    split: str,
    batch_size: int = 256,
    *,
    training: bool = False,
    image_side: int = 224,
    version: str | None = None,
    seed: int = 0,
) -> tf.data.Dataset:
    """One pass over a split, in batches that map each feature's name to its values.

    A feature with exactly one value in every record has the shape [batch]; any other is ragged.
    Images also come decoded under "image", as uint8 squares. `training` shuffles the records and
    moves each picture's crop at random.
    """
    source = Source(storage.absolute(root), manifest.load(storage.absolute(root), version))
    source.check(split)
    features, total = source.manifest.features, source.manifest.counts.written
    spec = ragged_spec(features, features) | {
        name: tf.io.FixedLenFeature([], _DTYPES.get(feature.type, tf.string))
        for name, feature in features.items()
        if feature.num_present == total and not feature.is_list
    }

    def prepare(records: tf.Tensor, seed: tf.Tensor | None) -> dict[str, tf.Tensor]:
        batch = tf.io.parse_example(records, spec)
        if source.manifest.recipe.kind == "images":
            batch["image"] = pictures.decode(batch[IMAGE], image_side, seed)
        return batch

    shuffle = seed if training else None
    return prepared(source.records(split, batch_size, seed=shuffle), prepare, shuffle)


def prepared(
    batches: tf.data.Dataset,
    prepare: Callable[[tf.Tensor, tf.Tensor | None], object],
    seed: int | None = None,
) -> tf.data.Dataset:
    """Maps the batches on all cores. Each gets a seed of its own, so a run can be repeated."""
    if seed is None:
        mapped = batches.map(lambda batch: prepare(batch, None), CORES)
    else:
        seeds = tf.data.Dataset.random(seed, rerandomize_each_iteration=True).batch(2, True)
        mapped = tf.data.Dataset.zip(batches, seeds).map(prepare, CORES)
    # Left to tune itself, tf.data fills spare memory, and can stall for seconds as a pass ends.
    options = tf.data.Options()
    options.autotune.enabled = False
    return mapped.prefetch(BATCHES_AHEAD).with_options(options)


def ragged_spec(
    features: dict[str, Feature], names: Iterable[str]
) -> dict[str, tf.io.RaggedFeature]:
    return {
        name: tf.io.RaggedFeature(
            _DTYPES.get(features[name].type, tf.string), row_splits_dtype=tf.int64
        )
        for name in names
    }


@dataclasses.dataclass(frozen=True)
class Source:
    """One version of a dataset."""

    root: str
    manifest: Manifest

    @property
    def label(self) -> Label:
        if self.manifest.label is None:
            raise Failure(f"{self.root} has no label. Preprocess it again with --label.")
        return self.manifest.label

    def count(self, split: str) -> int:
        return self.manifest.splits[split].num_records if split in self.manifest.splits else 0

    def check(self, split: str) -> None:
        """Finds a missing or truncated shard now, and not hours into a job."""
        if not self.count(split):
            hint = suggest(split, set(self.manifest.splits) - {split})
            raise Failure(f"The {split} split of {self.root} has no records.{hint}")
        versions.check_shards(self.root, self.manifest, split)

    @contextmanager
    def damage_named(self) -> Iterator[None]:
        """TensorFlow finds a damaged record, but does not say in which file."""
        try:
            yield
        except (tf.errors.DataLossError, tf.errors.NotFoundError):
            for split in self.manifest.splits:
                for path in self.manifest.shard_paths(self.root, split):
                    for _ in tfrecord.read(path):
                        pass
            raise
        except (tf.errors.PermissionDeniedError, tf.errors.UnauthenticatedError) as error:
            raise Failure(
                f"TensorFlow may not read {self.root}. It signs in by itself, and knows no "
                f"impersonated or federated login. It says: {error.message[:300]}"
            ) from None

    def span(self, split: str, part: tuple[int, int]) -> range:
        """The records of one of several workers. Parts are even, however uneven the shards."""
        (index, parts), total = part, self.count(split)
        return range(total * index // parts, total * (index + 1) // parts)

    def records(
        self,
        split: str,
        batch_size: int,
        *,
        part: tuple[int, int] = WHOLE,
        seed: int | None = None,
        endless: bool = False,
    ) -> tf.data.Dataset:
        """Batches of serialized examples: shuffled if there is a `seed`, full if `endless`."""
        shards = self.manifest.splits[split].shards
        span = self.span(split, part)
        if endless and not span:  # There are more workers than records, and each must step.
            span = self.span(split, WHOLE)
        paths, skips, takes, start = [], [], [], 0
        for shard in shards:
            first, last = max(span.start, start), min(span.stop, start + shard.num_records)
            if first < last:
                paths.append(storage.for_tensorflow(storage.join(self.root, shard.path)))
                skips.append(first - start)
                takes.append(last - first)
            start += shard.num_records
        compression = "GZIP" if self.manifest.compression == "gzip" else ""

        def read(path: tf.Tensor, skip: tf.Tensor, take: tf.Tensor) -> tf.data.Dataset:
            shard = tf.data.TFRecordDataset(path, compression, buffer_size=1 << 20)
            return shard.skip(skip).take(take)

        files = tf.data.Dataset.from_tensor_slices(
            (tf.constant(paths, tf.string), *(tf.constant(n, tf.int64) for n in (skips, takes)))
        )
        record_bytes = sum(shard.num_bytes for shard in shards) / start
        run = max(1, min(RUN_RECORDS, int(RUN_BYTES / record_bytes)))
        if seed is None:
            return files.flat_map(read).batch(batch_size)
        return _shuffled(files.shuffle(len(paths), seed), read, run, batch_size, seed, endless)


def _shuffled(
    files: tf.data.Dataset,
    read: Callable[..., tf.data.Dataset],
    run: int,
    batch_size: int,
    seed: int,
    endless: bool,
) -> tf.data.Dataset:
    passes = None if endless else 1
    if run < SHORTEST_RUN:
        return (
            files.interleave(read, SHARDS_AT_ONCE, run, SHARDS_AT_ONCE)
            .shuffle(run * RUNS_HELD, seed)
            .repeat(passes)
            .batch(batch_size, drop_remainder=endless)
        )
    return (
        files.interleave(lambda *file: read(*file).batch(run), SHARDS_AT_ONCE, 1, SHARDS_AT_ONCE)
        .shuffle(RUNS_HELD, seed)
        .rebatch(run * RUNS_MIXED)
        .repeat(passes)
        .map(lambda records: tf.random.shuffle(records, seed))
        .rebatch(batch_size, drop_remainder=endless)
    )
