"""`python -m benchmarks.baselines.count_records SHARD...`: reads every record with tf.data."""

import sys
import time

import tensorflow as tf


def main(*shards: str) -> None:
    start = time.perf_counter()
    compression = "GZIP" if shards[0].endswith(".gz") else ""
    batches = tf.data.Dataset.from_tensor_slices(list(shards)).interleave(
        lambda shard: tf.data.TFRecordDataset(shard, compression).batch(1024),
        num_parallel_calls=tf.data.AUTOTUNE,
        deterministic=False,
    )
    count = sum(len(batch) for batch in batches)
    print(count, "records in", f"{time.perf_counter() - start:.2f} s after start-up")


if __name__ == "__main__":
    main(*sys.argv[1:])
