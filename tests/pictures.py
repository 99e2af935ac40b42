"""Small image inputs, and the datasets made from them."""

import json

import numpy as np
import tensorflow as tf
from PIL import Image

from pipeline.stages.run import preprocess
from pipeline.stages.settings import Settings


def draw(path, seed):
    """Each seed gives its own 12 x 8 picture."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (8, 12, 3), np.uint8)).save(path)


def convert(source, output, **settings):
    return preprocess(Settings(input=[str(source)], output=str(output), **settings)).manifest


def shards(root):
    """The split and the records of each shard, as TensorFlow reads them."""
    manifest = json.loads((root / "manifest.json").read_text())
    compression = "GZIP" if manifest["compression"] == "gzip" else ""
    for split, about in manifest["splits"].items():
        for shard in about["shards"]:
            records = tf.data.TFRecordDataset(str(root / shard["path"]), compression)
            yield split, [_values(record) for record in records.as_numpy_iterator()]


def by_name(root):
    return {
        record["image/filename"][0].decode(): {**record, "split": split}
        for split, records in shards(root)
        for record in records
    }


def _values(record):
    features = tf.train.Example.FromString(record).features.feature
    return {name: list(getattr(f, f.WhichOneof("kind")).value) for name, f in features.items()}
