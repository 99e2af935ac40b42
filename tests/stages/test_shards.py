"""Splits, order, shards and duplicates."""

import bz2
import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.dataset import storage
from pipeline.errors import Failure
from pipeline.inputs import ranges
from pipeline.stages import hashing, runs, shuffle
from tests.datasets import convert, lines, write

ROWS = [
    {"id": n, "user": n // 5, "kind": "ab"[n >= 3000], "text": f"{n:x}" * 60} for n in range(6000)
]


@pytest.fixture(scope="module")
def dump(tmp_path_factory):
    return write(tmp_path_factory.mktemp("shards") / "in.jsonl", ROWS)


@pytest.fixture(scope="module")
def dataset(dump):
    return convert(dump, dump.parent / "out", num_shards=4, label="kind")


def test_splits_get_their_shares_and_every_record_once(dataset):
    sizes = Counter(dataset.split_of().values())
    assert sorted(row["id"][0] for row in dataset.rows()) == list(range(6000))
    assert [round(sizes[name] / 6000, 1) for name in ("train", "eval", "test")] == [0.8, 0.1, 0.1]
    assert [len(dataset.shard_paths(name)) for name in ("train", "eval", "test")] == [4, 1, 1]
    assert not (dataset.root / ".shardmill-scratch").exists()


def test_sorted_input_is_mixed_from_the_start_of_every_shard(dataset):
    for shard in dataset.by_shard():
        assert {row["kind"][0] for row in shard[:20]} == {"a", "b"}
        assert abs(np.corrcoef([row["id"][0] for row in shard], range(len(shard)))[0, 1]) < 0.15


def test_the_hashes_never_change():
    """They decide the splits of datasets that users already have."""
    assert hashing.of_values(["Q42", 7, "7", 7.0, None]).tolist() == [
        7372367981946410761,
        499566431179015674,
        499566431179015674,
        499566431179015674,
        0,
    ]
    assert hashing.mix(hashing.of_rows({"a": [1], "b": [[0.5, "x"]]}, 1), 3).tolist() == [
        9731226640767999954
    ]


@given(st.lists(st.none() | st.integers() | st.floats() | st.sampled_from([-0.0, 10.0, 1e16])))
def test_a_number_has_one_hash_whatever_its_neighbours(numbers):
    hashes = hashing.of_values(numbers).tolist()
    assert hashes == hashing.of_values([*numbers, "text"]).tolist()[:-1]
    whole = [int(n) if n is not None and abs(n) < 2**53 and n % 1 == 0 else n for n in numbers]
    assert hashes == hashing.of_values([str(n) if type(n) is int else n for n in whole]).tolist()


def test_workers_and_ranges_change_nothing(dataset, tmp_path, monkeypatch):
    monkeypatch.setitem(ranges._RANGE_BYTES, "bz2", (2_000, 2_000))
    packed = write(tmp_path / "in.bz2", bz2.compress(lines(ROWS), 1))
    other = convert(packed, tmp_path / "out", "--direct_num_workers=3", num_shards=4, label="kind")
    assert other.by_shard() == dataset.by_shard()


def test_a_two_level_shuffle_gives_the_same_shards_in_fewer_requests(
    dataset, dump, tmp_path, monkeypatch
):
    monkeypatch.setitem(ranges._RANGE_BYTES, "plain", (30_000, 30_000))
    monkeypatch.setattr(runs, "MAX_RUN_BYTES", 100_000)
    requests, read = Counter(), storage.read
    for name, free in (("direct", 10**9), ("merged", 0)):
        monkeypatch.setattr(shuffle, "FREE_REQUESTS", free)

        def counting(path, *args, name=name, **options):
            requests[name] += ".shardmill-scratch" in path and bool(args)
            return read(path, *args, **options)

        monkeypatch.setattr(storage, "read", counting)
        other = convert(dump, tmp_path / name, num_shards=4, label="kind")
        assert other.by_shard() == dataset.by_shard()
    assert requests["merged"] < requests["direct"] / 2


def test_a_record_keeps_its_split_when_others_or_its_label_change(tmp_path):
    before = [{"name": f"n{n}", "size": n, "y": "a"} for n in range(200)]
    after = [{"y": "b", "size": float(n), "name": f"n{n}"} for n in range(300)] + [
        {"name": "z", "size": "big", "new": 1, "y": "b"}
    ]
    first = convert(write(tmp_path / "a.jsonl", before), tmp_path / "a", label="y").split_of("name")
    second = convert(write(tmp_path / "b.jsonl", after), tmp_path / "b", label="y").split_of("name")
    assert first.items() <= second.items()


def test_a_record_keeps_its_split_whatever_shape_its_neighbours_have(tmp_path):
    rows = [{"n": n, "a": [[n, None], [2]]} for n in range(100)]
    first = convert(write(tmp_path / "a.jsonl", rows), tmp_path / "a").split_of("n")
    rows.append({"n": -1, "a": {"x": 1}})
    assert (
        first.items()
        <= convert(write(tmp_path / "b.jsonl", rows), tmp_path / "b").split_of("n").items()
    )


def test_keys_that_are_stored_alike_share_a_split(tmp_path):
    rows = [{"id": f"{n}{u!r}", "u": u} for n in range(40) for u in (n, [n], f"00{n}", float(n))]
    dataset = convert(
        write(tmp_path / "a.jsonl", rows), tmp_path / "a", feature=["id", "u:int"], key="u"
    )
    splits = dataset.split_of()
    assert len({(u[0], splits[name]) for name, u in dataset.column("u").items()}) == 40


def test_a_seed_changes_the_splits(dataset, dump, tmp_path):
    other, before = convert(dump, tmp_path, seed=1).split_of(), dataset.split_of()
    assert 0.25 < np.mean([other[n] != before[n] for n in before]) < 0.45


def test_records_with_one_key_share_a_split_and_are_still_shuffled(dump, tmp_path):
    dataset = convert(dump, tmp_path, key="user")
    assert len({(n // 5, split) for n, split in dataset.split_of().items()}) == 1200
    users = [row["user"] for row in dataset.rows("train")]
    assert sum(a == b for a, b in itertools.pairwise(users)) < 20


def test_a_sample_is_by_key_and_keeps_splits(dataset, dump, tmp_path):
    sample = convert(dump, tmp_path, sample=0.1)
    assert sample.split_of().items() <= dataset.split_of().items()
    assert 500 < sample.counts["written"] == 6000 - sample.counts["filtered"] < 700


@pytest.mark.parametrize(("records", "asked", "made"), [(10, 8, 8), (3, 50, 3), (60, 25, 25)])
def test_no_shard_is_empty(tmp_path, records, asked, made):
    dump = write(tmp_path / "in.jsonl", ROWS[:records])
    dataset = convert(
        dump, tmp_path / "out", num_shards=asked, splits="train=1", compression="none"
    )
    assert len(dataset.by_shard()) == made
    assert list(dataset.manifest["splits"]) == ["train"]


def test_a_split_with_no_records_has_no_shards(tmp_path):
    splits = convert(write(tmp_path / "in.jsonl", ROWS[:1]), tmp_path / "out").manifest["splits"]
    assert sorted(len(split["shards"]) for split in splits.values()) == [0, 0, 1]


def test_a_default_key_that_repeats_names_the_flag(tmp_path):
    dump = write(tmp_path / "in.jsonl", [{"x": n % 2} for n in range(2000)])
    with pytest.raises(Failure, match="--key"):
        convert(dump, tmp_path / "out")
    dataset = convert(dump, tmp_path / "out", splits="train=1", num_shards=4)
    assert dataset.manifest["duplicates"]["repeats"] == 1998
    assert all({row["x"][0] for row in shard[:30]} == {0, 1} for shard in dataset.by_shard())


def test_assigned_splits_with_eval_carved_from_train_and_leaks_reported(tmp_path):
    train = write(tmp_path / "a.jsonl", [{"x": n, "y": "a"} for n in range(200)])
    test = write(tmp_path / "b.jsonl", [{"x": 500, "y": "a"}, {"x": 7, "y": "b"}])
    dataset = convert([f"train={train}", f"test={test}"], tmp_path / "out", label="y")
    assert sorted(row["x"][0] for row in dataset.rows("test")) == [7, 500]
    assert 10 < len(dataset.rows("eval")) < 40
    duplicates = dataset.manifest["duplicates"]
    assert [duplicates[name] for name in ("repeats", "conflicts", "leaks")] == [1, 1, 1]
    (found,) = dataset.lines_of(duplicates["path"])
    assert [(copy["source"], copy["position"]) for copy in found["copies"]] == [
        (str(train), "line 8"),
        (str(test), "line 2"),
    ]


def test_a_key_that_the_users_splits_part_is_a_leak(tmp_path):
    train, test = write(tmp_path / "a.jsonl", ROWS[:12]), write(tmp_path / "b.jsonl", ROWS[12:20])
    dataset = convert([f"train={train}", f"test={test}"], tmp_path / "out", key="user")
    assert (dataset.manifest["duplicates"]["repeats"], dataset.manifest["duplicates"]["leaks"]) == (
        0,
        1,
    )
