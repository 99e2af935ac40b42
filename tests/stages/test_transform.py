import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

from pipeline.cli import summary
from pipeline.dataset import manifest, transformed
from pipeline.dataset.verify import verify
from pipeline.errors import BadSettings, Failure
from pipeline.stages import transform
from pipeline.stages.run import Outcome
from pipeline.stages.transform import feed
from tests import trained
from tests.commands import shardmill
from tests.datasets import convert

SIZES = [None if n % 4 == 0 else 1_700_000_000_000 + n for n in range(200)]
LAYOUT = "layout.json"


def row(number, size, colour, note):
    return {
        "id": f"r{number}",
        "size": size,
        "colour": colour,
        "note": note,
        "vector": [number / 10, 0.5, -number / 10],
        "kind": "ab"[number % 2],
        "url": f"a/{number}",
    }


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    train = [
        row(n, size, ["red", "", "dark\nblue"][n % 3], f"The Cat sat, {'東京' if n else 'once'}!")
        for n, size in enumerate(SIZES)
    ]
    train[1]["note"] = " "
    held_out = [row(1000 + n, 5, "held out", "secret words") for n in range(20)]
    held_out[0]["vector"][1] = None
    return [
        f"train={trained.write_rows(folder / 'train.jsonl', train)}",
        f"eval={trained.write_rows(folder / 'eval.jsonl', held_out)}",
    ]


def build(inputs, output, **flags):
    features = ["id", "size", "colour:category", "note:text", "vector", "kind"]
    features += ["item=id", "answer=kind", "url"]
    return trained.dataset(inputs, output, feature=features, label="kind", num_shards=3, **flags)


def fitted(data):
    return data / manifest.load(str(data)).transform


@pytest.fixture(scope="module")
def automatic(inputs, tmp_path_factory):
    return build(inputs, tmp_path_factory.mktemp("automatic"))


@pytest.fixture(scope="module")
def apply(automatic):
    saved = tf.saved_model.load(str(fitted(automatic) / "transform_fn"))
    types = {"size": tf.int64, "vector": tf.float32, "colour": tf.string, "note": tf.string}

    def apply(**given):
        count = len(next(iter(given.values())))
        return saved.transform_fn(
            {
                name: tf.ragged.constant(given.get(name, [[]] * count), dtype, ragged_rank=1)
                for name, dtype in types.items()
            }
        )

    return apply


def vocabulary(data, name):
    lines = (fitted(data) / "transform_fn" / "assets" / name).read_text().splitlines()
    return [*lines, "<unknown>"]


def test_neither_the_label_nor_an_identifier_is_an_input(automatic):
    layout = json.loads((fitted(automatic) / LAYOUT).read_text())
    assert sorted(layout["inputs"]) == ["colour", "note", "size", "vector"]


def test_categories_and_text_reach_a_model_as_ids(automatic):
    assert json.loads((fitted(automatic) / LAYOUT).read_text())["outputs"] == {
        "categories": {"kind": "ids", "size": len(vocabulary(automatic, "categories"))},
        "text": {"kind": "ids", "size": len(vocabulary(automatic, "text"))},
        "numbers": {"kind": "numbers", "size": 5},
        "missing": {"kind": "numbers", "size": 2},
    }


def test_the_unused_features_are_named(automatic):
    described = manifest.load(str(automatic))
    said = summary.of_outcome(Outcome(root=str(automatic), manifest=described, is_new=True), 1)
    assert "unused     id, item, answer (the id, the key or a copy of the label)" in said
    assert "unused     url (taken for an identifier; declare :text" in said
    shown = " ".join(shardmill("inspect", automatic).stdout.split())
    assert "a model does not use id the id" in shown
    assert "url taken for an identifier" in shown


def test_a_record_alone_equals_the_same_record_in_a_batch(apply):
    records = {
        "size": [[SIZES[1]], [], [], [5]],
        "vector": [[1.0, 0.5, -1.0], [], [1.0, -1.0], []],
        "colour": [["red"], [], [""], ["new"]],
        "note": [["the cat"], [], [""], [" "]],
    }

    def rows(outputs, at):
        return {name: tensor[at].numpy().tolist() for name, tensor in outputs.items()}

    together = apply(**records)
    for at in range(4):
        alone = apply(**{name: [values[at]] for name, values in records.items()})
        # Vector and scalar logarithms differ in their last bit, which scaling timestamps magnifies.
        assert rows(alone, 0) == {
            name: pytest.approx(values, abs=1e-3, rel=0)
            for name, values in rows(together, at).items()
        }


def test_a_vector_of_another_length_is_missing(apply):
    numbers = apply(vector=[[1.0, -1.0], [1.0, 0.5, -1.0, 2.0], [1.0, 0.5, -1.0]])["numbers"]
    assert (numbers[:, 2:].numpy() != 0).tolist() == [[False] * 3, [False] * 3, [True, False, True]]


def test_each_damaged_file_of_the_transform_is_named(automatic, tmp_path):
    data = shutil.copytree(automatic, tmp_path / "copy")
    described = manifest.load(str(data))
    files = [path for path in fitted(data).rglob("*") if path.is_file()]
    assert len(transformed.load(str(fitted(data))).files) == len(files) - 1 > 3
    for path in files:
        whole = path.read_bytes()
        path.write_bytes(whole[: len(whole) // 2])
        [cut] = verify(str(data), described)
        path.unlink()
        [gone] = verify(str(data), described)
        path.write_bytes(whole)
        assert cut.startswith(f"{path} is damaged")
        assert gone.startswith(f"{path} is missing")
    assert verify(str(data), described) == []


def test_numbers_are_scaled_by_the_train_values_that_are_present(apply):
    present = np.array([size for size in SIZES if size is not None], np.float64)
    outputs = apply(size=[[SIZES[1]], [], [5]], vector=[[], [0.0, 0.5, 0.0], []])
    numbers = outputs["numbers"].numpy()
    expected = (SIZES[1] - present.mean()) / present.std()
    assert numbers[:, 0].tolist() == pytest.approx([expected, 0, -10], abs=1e-4)
    tenths = np.arange(200) / 10
    edge = tenths.mean() / tenths.std()
    assert numbers[1, 2:].tolist() == pytest.approx([-edge, 0, edge], abs=1e-4)
    assert outputs["missing"].numpy().tolist() == [[0, 0], [1, 0], [0, 0]]  # No vector ever was.


def test_a_category_outside_the_train_split_is_unknown(automatic, apply):
    words = vocabulary(automatic, "categories")
    ids = apply(colour=[["red"], [""], ["dark\nblue"], ["held out"], []])["categories"].to_list()
    assert [[words[i] for i in row] for row in ids] == [
        ["0=red"],
        ["0="],
        ["0=dark blue"],
        ["<unknown>"],
        [],
    ]


def test_text_becomes_words_pairs_and_stems(automatic, apply):
    words = vocabulary(automatic, "text")
    first, secret, absent = apply(note=[["THE cat"], ["secret"], []])["text"].to_list()
    assert [words[i] for i in first] == (
        ["0=the", "0=cat", "<s> 0=the", "0=the 0=cat", "<unknown>", "0=the~", "0=cat~"]
    )
    assert {words[i] for i in secret} == {"<unknown>"}
    assert [words[i] for i in absent] == ["0=<empty>"]
    assert {"0=東 0=京", "0=sat 0=,", "0=once"} <= set(words)


def test_a_sample_takes_its_share_of_every_shard(automatic, monkeypatch):
    monkeypatch.setattr(feed, "SAMPLE_RECORDS", 50)
    described = manifest.load(str(automatic))
    schema = feed.schema(described, automatic=True)
    batches = feed.Reader(str(automatic), described, schema, {}).sample()
    shards = described.splits["train"].shards
    assert [len(batch) for batch in batches] == [-(-shard.num_records // 4) for shard in shards]


def test_the_runs_feed_exactly_what_the_shards_hold(tmp_path, monkeypatch):
    fed = []

    def both_ways(root, described, unencoded, *_):
        schema = feed.schema(described, automatic=False)
        assert unencoded.keys() >= {shard.path for shard in described.splits["train"].shards}
        for source in unencoded, {}:
            batches = feed.Reader(root, described, schema, source).everything("train")
            fed.append([row for batch in batches for row in batch.to_pylist()])
        raise Failure("compared")

    monkeypatch.setattr(feed, "fit", both_ways)
    monkeypatch.setattr(feed, "BATCH_CELLS", 100)
    rows = [
        row(n, size, [None, "", "red"][n % 3], ["x", "y"][: n % 3]) | {"kind": list("abc")[n % 3 :]}
        for n, size in enumerate(SIZES)
    ]
    source = trained.write_rows(tmp_path / "rows.jsonl", [*rows, {"kind": "rare", "only": 1}])
    with pytest.raises(Failure, match="compared"):
        convert(source, tmp_path / "data", transform="auto", label="kind", max_classes=2)
    assert len(fed[0]) > 140
    assert fed[0] == fed[1]


def test_a_program_may_take_two_passes_and_cannot_pass_on_the_label(inputs, tmp_path):
    program = tmp_path / "mine.py"
    program.write_text(
        "import threading\n"
        "import tensorflow as tf, tensorflow_transform as tft\n"
        "LOCK = threading.Lock()  # Cannot be pickled.\n"
        "def preprocessing_fn(inputs):\n"
        "    with LOCK:\n"
        "        first = inputs['vector'].to_tensor(shape=[None, 1])\n"
        "    centred = first - tft.mean(first)\n"
        "    words = tf.strings.split(inputs['note']).merge_dims(1, 2).to_sparse()\n"
        "    ids = tft.compute_and_apply_vocabulary(words, top_k=4, num_oov_buckets=1)\n"
        "    places = tf.stack([ids.indices[:, 0], ids.values], 1)\n"
        "    ones, shape = tf.ones_like(ids.values), [ids.dense_shape[0], 5]\n"
        "    return {\n"
        "        'hashed': tft.hash_strings(inputs['colour'], 100),\n"
        "        'dense': tf.RaggedTensor.from_sparse(ids).to_tensor(-1, shape=[None, 3]),\n"
        "        'bucket': tft.apply_buckets(first, tf.constant([[1.0, 2.0]]))[:, 0],\n"
        "        'terms': tft.tfidf(ids, 5)[0],\n"
        "        'counts': tf.SparseTensor(places, ones, shape),\n"
        "        'size': inputs['size'],\n"
        "        'alias': inputs['answer'],\n"
        "        'unit': centred / tft.max(centred),\n"
        "        'colour': tft.compute_and_apply_vocabulary(inputs['colour'], top_k=1),\n"
        "        'kind': inputs['kind'],\n"
        "        'leak': tf.strings.length(inputs['kind']),\n"
        "        'who': inputs['id'],\n"
        "    }\n"
    )
    folder = fitted(build(inputs, tmp_path / "data", transform=str(program)))
    assert json.loads((folder / LAYOUT).read_text())["outputs"] == {
        "colour": {"kind": "ids", "size": 1},
        "unit": {"kind": "numbers", "size": 1},
        "size": {"kind": "numbers", "size": 1},
        "counts": {"kind": "numbers", "size": 5},
        **{name: {"kind": "codes", "size": 0} for name in ("hashed", "dense", "bucket", "terms")},
    }
    assert transformed.load(str(folder)).unread == ["answer", "id", "item", "kind", "url"]
    saved = tf.saved_model.load(str(folder / "transform_fn"))
    texts = "id", "colour", "note", "kind", "item", "answer", "url"
    given = {name: tf.ragged.constant([["x"], ["x"]]) for name in texts}
    given |= {
        "size": tf.ragged.constant([[1], [1]], tf.int64),
        "vector": tf.ragged.constant([[0.0], [19.9]]),
    }
    assert saved.transform_fn(given)["unit"].numpy()[:, 0] == pytest.approx([-1, 1], abs=1e-5)


def test_a_mistake_in_a_program_names_its_line_and_publishes_nothing(inputs, tmp_path):
    program = tmp_path / "mine.py"
    program.write_text("def preprocessing_fn(inputs):\n    return {'x': inputs['color']}\n")
    with pytest.raises(Failure, match="at line 2: KeyError: 'color'\nDid you mean 'colour'"):
        build(inputs, tmp_path / "data", transform=str(program))
    assert not (tmp_path / "data" / "manifest.json").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "there is no such file"),
        (b"x = 1\ndef preprocessing_fn(:\n", "line 2: invalid syntax"),
        (b"def preprocess(inputs): ...\n", "has no preprocessing_fn"),
    ],
)
def test_a_file_that_cannot_work_is_refused_before_any_work(tmp_path, source, message):
    if source:
        (tmp_path / "mine.py").write_bytes(source)
    with pytest.raises(BadSettings, match=message):
        transform.check_program(str(tmp_path / "mine.py"))


def test_a_program_that_calls_python_even_in_a_loop_is_refused(inputs, tmp_path):
    program = tmp_path / "mine.py"
    program.write_text(
        "import tensorflow as tf\n"
        "def preprocessing_fn(inputs):\n"
        "    sizes = inputs['size'].to_tensor(shape=[None, 1])\n"
        "    return {'x': tf.map_fn(lambda x: tf.py_function(abs, [x], tf.int64), sizes)}\n"
    )
    with pytest.raises(Failure, match=r"calls Python through tf\.py_function"):
        build(inputs, tmp_path / "data", transform=str(program))
    assert not (tmp_path / "data/manifest.json").exists()


@pytest.mark.parametrize("split", ["train", "test"])
def test_one_record_that_a_program_refuses_stops_the_run_before_training(tmp_path, split):
    program = tmp_path / "mine.py"
    program.write_text(
        "import tensorflow as tf\n"
        "def preprocessing_fn(inputs):\n"
        "    return {'year': tf.strings.to_number(tf.strings.substr(inputs['date'], 0, 4))}\n"
    )
    rows = {
        name: [{"id": f"{name}{n}", "date": "2020-01-01", "y": n % 2} for n in range(50)]
        for name in ("train", "test")
    }
    rows[split][7]["date"] = "n/a"  # In neither case is it in the first batch.
    inputs = [f"{n}={trained.write_rows(tmp_path / f'{n}.jsonl', rows[n])}" for n in rows]
    with pytest.raises(Failure, match=f"record of the {split} split.* convert string: n/a"):
        trained.dataset(inputs, tmp_path / "data", label="y", transform=str(program), num_shards=9)
    assert not (tmp_path / "data/manifest.json").exists()


def test_a_file_saved_on_windows_is_read(tmp_path):
    source = "from mine import scale as preprocessing_fn  # café\r\n"
    (tmp_path / "mine.py").write_bytes(source.encode("utf-8-sig"))
    assert transform.check_program(str(tmp_path / "mine.py")) == source


@pytest.mark.parametrize("workers", [1, 2])
def test_a_transform_that_is_killed_fails_the_run_with_its_last_words(inputs, tmp_path, workers):
    source = tmp_path / "mine.py"
    source.write_text(
        "import os\n"
        "def preprocessing_fn(inputs):\n"
        "    print('last words', flush=True)\n"
        "    os.kill(os.getpid(), 9)\n"
    )
    flags = f"--transform={source}", f"--direct_num_workers={workers}", "--label=kind"
    paths = f"--input={inputs[0]}", f"--output={tmp_path}/out"
    done = shardmill("preprocess", *paths, *flags, status=1)
    assert "tensorflow-transform stopped" in done.stderr
    assert "It ended with:\nlast words\n" in done.stderr
    assert not (tmp_path / "out" / "manifest.json").exists()
