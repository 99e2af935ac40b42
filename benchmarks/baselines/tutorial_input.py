"""tf.data as the tutorials write it: one example at a time, and images as float32."""

import sys

import tensorflow as tf

from benchmarks.read_split import consume
from pipeline.dataset import manifest

_DTYPES = {"int": tf.int64, "float": tf.float32}


def main(root: str, batch_size: str, passes: str) -> None:
    described = manifest.load(root)
    spec = {
        name: tf.io.FixedLenFeature([], _DTYPES.get(feature.type, tf.string))
        for name, feature in described.features.items()
    }

    def parse(record):
        example = tf.io.parse_single_example(record, spec)
        if manifest.IMAGE in example:
            image = tf.io.decode_jpeg(example.pop(manifest.IMAGE), channels=3)
            image = tf.image.random_crop(tf.image.resize(image, [256, 256]), [224, 224, 3])
            example["image"] = image / 255
        return example

    records = tf.data.TFRecordDataset(
        described.shard_paths(root, "train"),
        "GZIP" if described.compression == "gzip" else "",
        num_parallel_reads=tf.data.AUTOTUNE,
    )
    batches = records.shuffle(1000).map(parse, tf.data.AUTOTUNE).batch(int(batch_size))
    consume(batches.prefetch(tf.data.AUTOTUNE), described.label.name, int(passes))


if __name__ == "__main__":
    main(*sys.argv[1:])
