"""Makes datasets in this process, and reads them back with TensorFlow's own reader."""

import json
from pathlib import Path

from pipeline.stages.run import preprocess
from pipeline.stages.settings import Settings


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def write(path, content):
    """Writes bytes, text, or records as JSON Lines."""
    path.parent.mkdir(parents=True, exist_ok=True)
    content = content.encode() if isinstance(content, str) else content
    path.write_bytes(content if isinstance(content, bytes) else lines(content))
    return path


def convert(inputs, output, *beam_args, limits=None, **settings):
    inputs = [str(each) for each in (inputs if isinstance(inputs, list) else [inputs])]
    settings = Settings(input=inputs, output=str(output), **{"transform": "none"} | settings)
    preprocess(settings, beam_args or ["--direct_num_workers=1"], limits=limits)
    return Dataset(output)


class Dataset:
    """The version that is current when this is made."""

    def __init__(self, root):
        from pipeline.dataset.storage import for_tensorflow

        self.root = Path(for_tensorflow(str(root)))
        self.manifest = json.loads((self.root / "manifest.json").read_text())
        self.counts = self.manifest["counts"]
        self.version = self.manifest["version"]
        self.types = {name: each["type"] for name, each in self.manifest["features"].items()}

    def shard_paths(self, split=None):
        return [shard["path"] for shard in self._shards(split)]

    def by_shard(self, split=None):
        import tensorflow as tf

        compression = "GZIP" if self.manifest["compression"] == "gzip" else ""
        shards = []
        for shard in self._shards(split):
            path = self.root / shard["path"]
            records = tf.data.TFRecordDataset(str(path), compression).batch(10_000)
            rows = [_row(tf.train.Example.FromString(r)) for b in records for r in b.numpy()]
            assert len(rows) == shard["num_records"] > 0
            assert path.stat().st_size == shard["num_bytes"]
            shards.append(rows)
        return shards

    def rows(self, split=None):
        return [row for shard in self.by_shard(split) for row in shard]

    def column(self, name, by="id"):
        """Each record's values of one feature, keyed by another."""
        return {row[by][0]: row.get(name, []) for row in self.rows()}

    def split_of(self, name="id"):
        return {
            row[name][0]: split for split in self.manifest["splits"] for row in self.rows(split)
        }

    def lines_of(self, *paths):
        return [json.loads(line) for path in paths for line in (self.root / path).open()]

    @property
    def rejects(self):
        return self.lines_of(*self.manifest["rejects"])

    def _shards(self, split):
        splits = self.manifest["splits"]
        return [
            shard for name in ([split] if split else splits) for shard in splits[name]["shards"]
        ]


def _row(example):
    row = {}
    for name, feature in example.features.feature.items():
        values = list(getattr(feature, feature.WhichOneof("kind")).value)
        is_text = feature.HasField("bytes_list") and name != "image/encoded"
        row[name] = [value.decode() for value in values] if is_text else values
    return row
