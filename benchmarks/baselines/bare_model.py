"""Only calls a SavedModel, on preprocessed input, and prints how often each label won."""

import json
import sys
from collections import Counter

import tensorflow as tf

from pipeline.dataset import manifest
from pipeline.model import card


def main(folder: str, root: str) -> None:
    described, dataset = card.load(folder), manifest.load(root)
    saved = tf.saved_model.load(folder)
    compression = "GZIP" if dataset.compression == "gzip" else ""
    records = tf.data.TFRecordDataset(dataset.shard_paths(root, "train"), compression)
    batches = records.batch(described.batch_size)
    if dataset.recipe.kind == "images":
        spec = {manifest.IMAGE: tf.io.FixedLenFeature([], tf.string)}
        batches = batches.map(lambda batch: tf.io.parse_example(batch, spec)[manifest.IMAGE])
    labels = Counter()
    for batch in batches.prefetch(2):
        labels.update(saved.signatures["serving_default"](batch)["label"].numpy().tolist())
    print(json.dumps({label.decode(): count for label, count in labels.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
