"""`python -m benchmarks.baselines.count_records SHARD...`: reads every record with tf.data."""

import sys
import time

import tensorflow as tf


def main(*shards: str) -> None:
    start = time.perf_counter()
    compression = "GZIP" if shards[0].endswith(".gz") else ""
    records = tf.data.TFRecordDataset(shards, compression, num_parallel_reads=tf.data.AUTOTUNE)
    count = sum(len(batch) for batch in records.batch(1024))
    print(count, "records in", f"{time.perf_counter() - start:.2f} s after start-up")


if __name__ == "__main__":
    main(*sys.argv[1:])
