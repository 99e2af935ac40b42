import json
import os
import shutil

import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from pipeline.dataset import manifest as manifests
from pipeline.dataset.verify import verify
from tests.commands import shardmill
from tests.datasets import convert


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verify")
    (folder / "in.json").write_text("".join(f'{{"n": {n}}}\n' for n in range(200)) + "broken\n")
    for compression in "none", "gzip":
        convert(folder / "in.json", folder / compression, compression=compression, num_shards=2)
    return folder


@pytest.fixture
def root(originals, tmp_path):
    return shutil.copytree(originals / "none", tmp_path / "moved")


def faults(root):
    return verify(str(root), manifests.load(str(root)))


def shard(root, index=0):
    """Its path, and the offset of each of its records."""
    path = root / manifests.load(str(root)).splits["train"].shards[index].path
    offsets = [0]
    for record in tf.data.TFRecordDataset(str(path)).as_numpy_iterator():
        offsets.append(offsets[-1] + 16 + len(record))
    return path, offsets


def flipped(data, at, bit=0):
    return data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :]


def test_a_whole_dataset_passes_without_tensorflow(originals):
    profiled = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    done = shardmill("verify", originals / "gzip", env=profiled)
    assert "is whole: 200 records" in done.stdout
    assert "pipeline.dataset.verify" in done.stderr
    assert "tensorflow" not in done.stderr


def test_the_command_names_each_damaged_shard_and_the_offset(root):
    (first, offsets), (second, _) = shard(root), shard(root, 1)
    first.write_bytes(flipped(first.read_bytes(), offsets[3] + 14))
    second.unlink()
    expected = [
        f"{first} is damaged at byte {offsets[3]}: a record fails its checksum.",
        f"{second} is missing.",
    ]
    assert shardmill("verify", root, status=1).stdout.splitlines() == expected
    assert json.loads(shardmill("verify", root, "--json", status=1).stdout)["faults"] == expected


@given(st.sampled_from(["none", "gzip"]), st.floats(0, 0.999), st.integers(0, 7), st.booleans())
def test_any_flipped_bit_or_cut_is_found(originals, compression, share, bit, is_cut):
    root = originals / compression
    path = root / manifests.load(str(root)).splits["train"].shards[0].path
    whole = path.read_bytes()
    # No checksum covers gzip's header, nor the padding in the last byte of its stream.
    places = (
        range(10, len(whole) - 9) if compression == "gzip" and not is_cut else range(len(whole))
    )
    at = places[int(share * len(places))]
    try:
        path.write_bytes(whole[:at] if is_cut else flipped(whole, at, bit))
        [fault] = faults(root)
    finally:
        path.write_bytes(whole)
    assert fault.startswith(str(path))


def test_a_shard_cut_between_records_fails_its_count(root):
    path, offsets = shard(root)
    os.truncate(path, offsets[5])
    [fault] = faults(root)
    assert f"ends at byte {offsets[5]} after 5 records" in fault


def test_the_manifest_must_add_up_and_its_rejects_be_there(root):
    manifest = manifests.load(str(root))
    (root / manifest.rejects[0]).write_text("")
    assert faults(root) == ["The rejects files have 0 lines, not 1."]
    (root / manifest.rejects[0]).unlink()
    manifest.splits["train"].num_records += 1
    split, counts, rejects = verify(str(root), manifest)
    assert split.startswith("Split train has")
    assert "do not add up" in counts
    assert rejects == f"{root / manifest.rejects[0]} is missing."


def test_in_cloud_storage(root, bucket, emulator):
    shutil.copytree(root, emulator.local(bucket), dirs_exist_ok=True)
    assert faults(bucket) == []
