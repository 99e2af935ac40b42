import json
import os

import pytest
import tensorflow as tf

from tests.commands import shardmill
from tests.datasets import Dataset, convert


def feature(values):
    kind = {bytes: "bytes_list", int: "int64_list", float: "float_list"}[type(values[0])]
    return tf.train.Feature(**{kind: {"value": values}})


def write(path, records, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record if isinstance(record, bytes) else record.SerializeToString())


def inspect(*args):
    return json.loads(shardmill("inspect", "--json", *args).stdout)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inspect")
    rows = [{"n": n, "kind": "ab"[n % 2], "note": f"\x1b[2J\n{n}"} for n in range(50)]
    (folder / "in.json").write_text(json.dumps(rows))
    convert(folder / "in.json", folder / "out", label="kind", splits="train=1")
    return folder / "out"


def test_a_dataset_as_json(dataset):
    found = inspect(dataset, "-n", 2)
    assert found.pop("records") == Dataset(dataset).rows()[:2]
    assert found.pop("unused") == {}
    assert found == json.loads((dataset / "manifest.json").read_text())


def test_a_dataset_as_text_without_tensorflow(dataset):
    done = shardmill("inspect", dataset, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    words = " ".join(done.stdout.split())
    assert "train 50 records" in words
    assert "n int in 50 records" in words
    assert "Label kind (single-label) a 25 b 25" in words
    assert words.count(r"note \x1b[2J\n") == 3
    assert "pipeline.report.inspection" in done.stderr
    assert "tensorflow" not in done.stderr


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_examples_that_tensorflow_wrote(tmp_path, compression):
    values = {"n": [-1, 2**62], "x": [0.1, float("nan")], "é": ["ü".encode()], "raw": [b"\xff\0"]}
    features = {name: feature(each) for name, each in values.items()}
    write(tmp_path / "a.tfrecord", [tf.train.Example(features={"feature": features})], compression)
    write(tmp_path / "b.tfrecord", [tf.train.Example(features={"feature": {"n": feature([5])}})])
    (tmp_path / "dataset_info.json").write_text("{}")
    found = inspect(tmp_path)
    assert found["records"] == [
        {"n": [-1, 2**62], "raw": ["<binary, 2 bytes>"], "x": [0.1, "nan"], "é": ["ü"]},
        {"n": [5]},
    ]
    assert found["features"]["n"] == {
        "type": "int64",
        "num_present": 2,
        "min_length": 1,
        "max_length": 2,
    }
    assert inspect(tmp_path / "a.tfrecord", tmp_path / "b*") == found


def test_sequence_examples(tmp_path):
    record = tf.train.SequenceExample(
        context={"feature": {"id": feature([b"v1"])}},
        feature_lists={"feature_list": {"at": {"feature": [feature([1.5, 2.0]), feature([3.0])]}}},
    )
    write(tmp_path / "clips", [record])
    assert inspect(tmp_path / "clips")["records"] == [{"at": [[1.5, 2.0], [3.0]], "id": ["v1"]}]
    text = shardmill("inspect", tmp_path / "clips").stdout
    assert "of SequenceExample" in text
    assert "sequence of float" in text


def test_what_cannot_be_inspected(dataset, tmp_path):
    (tmp_path / "text").write_text("Plain words, and no records at all.")
    write(tmp_path / "raw", [b"\xff\xff\xff"])
    assert "not a TFRecord file" in shardmill("inspect", tmp_path / "text", status=1).stderr
    assert "not a tf.train.Example" in shardmill("inspect", tmp_path / "raw", status=1).stderr
    assert "not a dataset" in shardmill("inspect", tmp_path / "absent", status=1).stderr
    assert "'train'?" in shardmill("inspect", dataset, "--split", "trian", status=2).stderr
