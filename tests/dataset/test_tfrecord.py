import gzip
import zlib

import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from pipeline.dataset import examples, tfrecord
from pipeline.dataset.compression import compress
from pipeline.errors import FileFault
from tests.datasets import convert

KINDS = {
    "int64_list": (pa.int64(), st.integers(-(2**63), 2**63 - 1) | st.integers(0, 300)),
    "float_list": (pa.float32(), st.floats(width=32, allow_nan=False)),
    "bytes_list": (pa.binary(), st.binary(max_size=5) | st.just(b"x" * 17_000)),
}


@given(st.data(), st.integers(1, 5), st.integers(0, 1))
def test_examples_are_what_protobuf_reads_back(data, num_rows, skipped):
    columns, expected = {}, [tf.train.Example(features={}) for _ in range(num_rows)]
    for name in data.draw(st.lists(st.text(max_size=140), min_size=1, max_size=4, unique=True)):
        kind, is_list = data.draw(st.sampled_from(list(KINDS))), data.draw(st.booleans())
        arrow_type, item = KINDS[kind]
        cell = st.none() | (st.lists(item, max_size=40) if is_list else item)
        cells = [data.draw(cell) for _ in range(num_rows)]
        columns[name] = pa.array(cells, pa.list_(arrow_type) if is_list else arrow_type)
        for example, value in zip(expected, cells, strict=True):
            if value not in (None, []):
                stored = getattr(example.features.feature[name], kind)
                stored.value.extend(value if is_list else [value])
    if batch := pa.record_batch(columns)[skipped:]:
        encoded = examples.encode(batch).to_pylist()
        assert list(map(tf.train.Example.FromString, encoded)) == expected[skipped:]


RECORDS = [b"", b"one", b"\x1f\x8b" * 5_000, b"last"]


def test_framing_is_byte_for_byte_tensorflows(tmp_path):
    with tf.io.TFRecordWriter(str(tmp_path / "theirs")) as writer:
        for record in RECORDS:
            writer.write(record)
    assert bytes(tfrecord.frame(pa.array(RECORDS))) == (tmp_path / "theirs").read_bytes()


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("chunk_bytes", [16, 1 << 20])
def test_what_is_written_is_read(tmp_path, compression, chunk_bytes):
    with open(path := str(tmp_path / "shard"), "wb") as file:
        file.writelines(compress([tfrecord.frame(pa.array(RECORDS))], compression))
    assert [record for batch in tfrecord.read(path, chunk_bytes) for record in batch] == RECORDS


@pytest.mark.parametrize(("at", "fault"), [(17, "length fails"), (29, "record fails")])
def test_damage_is_named_with_its_offset(tmp_path, at, fault):
    data = bytearray(tfrecord.frame(pa.array(RECORDS)))
    data[at] ^= 1
    (tmp_path / "shard").write_bytes(data)
    with pytest.raises(FileFault, match=f"at byte 16: .*{fault}"):
        list(tfrecord.read(str(tmp_path / "shard")))


@pytest.mark.parametrize("name", ["football.json", "cooking-train.jsonl"])
def test_gzip_shards_are_nearly_as_small_as_zlibs(public_data, tmp_path, name):
    (shard,) = convert(public_data / "json" / name, tmp_path).shard_paths("train")
    ours = (tmp_path / shard).read_bytes()
    assert len(ours) < 1.25 * len(zlib.compress(gzip.decompress(ours), 6))
