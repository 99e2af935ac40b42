"""Batches of labelled images from a dataset's train split, as JAX arrays, with no TensorFlow."""

import io
import itertools
import json
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from PIL import Image
from tfrecord.reader import tfrecord_loader

root = Path(sys.argv[1])
manifest = json.loads((root / "manifest.json").read_text())
compression = "gzip" if manifest["compression"] == "gzip" else None
features = {"image/encoded": "byte", "image/class/label": "int"}


def examples():
    for shard in manifest["splits"]["train"]["shards"]:
        path = str(root / shard["path"])
        for example in tfrecord_loader(path, None, features, compression_type=compression):
            image = Image.open(io.BytesIO(example["image/encoded"])).resize((224, 224))
            yield np.asarray(image), example["image/class/label"][0]


stream = examples()
while batch := list(itertools.islice(stream, 32)):
    images, labels = (jnp.asarray(np.stack(column)) for column in zip(*batch, strict=True))
    print(images.shape, [manifest["label"]["classes"][index] for index in labels])
