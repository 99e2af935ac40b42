"""Batches of labelled images from a dataset's train split, with TensorFlow alone."""

import json
import sys

import tensorflow as tf

root = sys.argv[1]
with tf.io.gfile.GFile(f"{root}/manifest.json") as file:
    manifest = json.load(file)
shards = [f"{root}/{shard['path']}" for shard in manifest["splits"]["train"]["shards"]]
features = {
    "image/encoded": tf.io.FixedLenFeature([], tf.string),
    "image/class/label": tf.io.FixedLenFeature([], tf.int64),
}


def parse(record):
    example = tf.io.parse_single_example(record, features)
    image = tf.io.decode_image(example["image/encoded"], expand_animations=False)
    return tf.image.resize(image, (224, 224)), example["image/class/label"]


compression = "GZIP" if manifest["compression"] == "gzip" else ""
dataset = tf.data.TFRecordDataset(shards, compression).map(parse, tf.data.AUTOTUNE).batch(32)
for images, labels in dataset:
    print(images.shape, [manifest["label"]["classes"][index] for index in labels])
