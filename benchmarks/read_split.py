"""Reads a train split as a trainer does, and does nothing with it."""

import json
import sys
import time

import tensorflow as tf

from pipeline.dataset import manifest


def consume(batches: tf.data.Dataset, label: str, passes: int) -> None:
    """Prints the number of records, a checksum of their labels, and their rate."""

    def add(sums, batch):
        hashes = tf.strings.to_hash_bucket_fast(tf.strings.as_string(batch[label]), 1000)
        return sums + tf.stack([tf.size(hashes, tf.int64), tf.reduce_sum(hashes)])

    start = time.perf_counter()
    count, checksum = batches.repeat(passes).reduce(tf.zeros(2, tf.int64), add).numpy().tolist()
    print(json.dumps([count, checksum, count / (time.perf_counter() - start)]))


def main(root: str, batch_size: str, passes: str) -> None:
    from trainer.data import load_split

    batches = load_split(root, "train", int(batch_size), training=True)
    consume(batches, manifest.load(root).label.name, int(passes))


if __name__ == "__main__":
    main(*sys.argv[1:])
