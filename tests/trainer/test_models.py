"""Each kind of model learns what is there to be learned."""

import json
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from pipeline.dataset import manifest
from pipeline.errors import BadRecord, FileFault
from pipeline.model.raw import Preparer
from pipeline.model.saved import Model
from tests import trained
from tests.commands import shardmill
from tests.trained import metrics, train
from trainer.data import Source
from trainer.row_model import Rows

EXAMPLES = Path(__file__).parents[2] / "examples"
RESNET = "hf://timm/resnet18.a1_in1k"


def answers(job, items):
    model = Model(str(job / "model"))
    return [
        str(answer) if isinstance(answer, BadRecord) else json.loads(b"{%b}" % answer)
        for answer in model.answer(Preparer(model.card)(items))
    ]


def test_several_labels_each_from_another_kind_of_feature(tmp_path):
    chance = random.Random(0)

    def row(number, size, shop, word, lean):
        labels = {"big": size > 500, "north": shop == 3, "urgent": word == "now", "left": lean < 0}
        return {
            "id": number,
            "size": size,
            "shop": f"shop {shop}",
            "note": f"please send it {word}, order {chance.randrange(10**6)}",
            "vector": [chance.gauss(0, 1), lean + chance.gauss(0, 0.1), chance.gauss(0, 1)],
            "tags": ["order", *(name for name, holds in labels.items() if holds)],
        }

    choices = [100, 200, 800, 900], range(5), ["now", "later", "soon"], [-1, 1]
    rows = [row(number, *map(chance.choice, choices)) for number in range(600)]
    rows[7]["vector"][0] = float("nan")
    source = trained.write_rows(tmp_path / "rows.jsonl", rows)
    data, job = trained.dataset(source, tmp_path / "data", label="tags"), tmp_path / "job"
    train(data, job, "--epochs=8")
    assert metrics(job)["test"]["micro_f1"] > 0.98
    assert metrics(job)["test"]["precision_at_1"] == 1

    new = row(0, 900, 1, "now", 1)
    good, short = answers(job, [json.dumps(r).encode() for r in (new, new | {"vector": [0.5]})])
    assert sorted(good["label"]) == ["big", "order", "urgent"]
    assert short == "vector has 1 values, not 3"
    [refusal] = answers(job, [b'{"id": 3, "tags": ["big"]}'])
    assert refusal.startswith("it has none of the model's features")

    [graph] = data.glob("versions/*/transform-*/transform_fn/saved_model.pb")
    graph.write_bytes(b"cut")
    with pytest.raises(FileFault, match=r"saved_model\.pb is damaged"):
        Rows(Source(str(data), manifest.load(str(data))), (0, 1))


def test_regression_answers_in_the_labels_own_unit_behind_a_users_transform(public_data, tmp_path):
    source, job = public_data / "json/penguins.json", tmp_path / "job"
    program = str(EXAMPLES / "penguin_transform.py")
    data = trained.dataset(source, tmp_path / "data", label="Body Mass (g)", transform=program)
    said = train(data, job).stderr
    # Not `mass`, which gives the label away.
    assert "on beak_shape (as numbers), flipper (as numbers), island (as ids), on" in said
    assert 0.6 < metrics(job)["test"]["r2"] < 0.95
    light, heavy = answers(
        job, [b'{"Flipper Length (mm)": %d, "Island": "Biscoe"}' % n for n in (180, 225)]
    )
    assert 2700 < light["label"] < 4200 < 4700 < heavy["label"] < 6300
    [refusal] = answers(job, [b'{"Species": "Adelie"}'])  # The transform does not read it.
    assert refusal.startswith("it has none of the model's features")

    command = [sys.executable, "-m", "trainer.evaluate", f"--model={job}/model", f"--data={data}"]
    printed = subprocess.run(command, capture_output=True, check=True)
    assert json.loads(printed.stdout) == pytest.approx(metrics(job)["test"])
    assert printed.stderr == b""


def test_a_users_transform_may_use_tensorflow_text_and_need_every_value(tmp_path):
    program, job = tmp_path / "words.py", tmp_path / "job"
    program.write_text(
        "import tensorflow as tf, tensorflow_text as text\n"
        "def preprocessing_fn(inputs):\n"
        "    return {'word': text.case_fold_utf8(tf.squeeze(inputs['word'].to_tensor(), 1))}\n"
    )
    rows = [{"id": n, "word": ["Yes", "No"][n % 2], "kind": "yn"[n % 2]} for n in range(200)]
    source = trained.write_rows(tmp_path / "rows.jsonl", rows)
    train(trained.dataset(source, tmp_path / "data", label="kind", transform=str(program)), job)
    new = trained.write_rows(tmp_path / "new.jsonl", [{"word": "NO"}, {"word": "yES"}])
    printed = shardmill("predict", "--model", job / "model", "--input", new).stdout
    assert [json.loads(line)["label"] for line in printed.splitlines()] == ["n", "y"]


def test_the_wikidata_example_beats_guessing_the_commonest_type(public_data, tmp_path):
    dump = public_data / "wikidata/20151109-1000-entities.json.bz2"
    data, job = tmp_path / "data", tmp_path / "job"
    shardmill(
        "preprocess",
        "--config",
        EXAMPLES / "wikidata_types.yaml",
        "--input",
        dump,
        "--output",
        data,
    )
    shardmill("train", "--data", data, "--job-dir", job)
    types = Counter(record["type"][0] for record in trained.stored(data, "test"))
    assert metrics(job)["test"]["accuracy"] > max(types.values()) / types.total() + 0.2

    [human] = answers(job, [b'{"descriptions": {"en": {"value": "American politician"}}}'])
    assert human["label"] == "5"


@pytest.mark.parametrize(
    "flags",
    [
        pytest.param((), id="frozen"),
        pytest.param(
            ("--fine_tune", "--epochs=4", "--batch_size=4"), id="fine-tuned", marks=pytest.mark.slow
        ),
    ],
)
def test_a_backbone(tmp_path, flags):
    photos = trained.write_colours(tmp_path / "photos", range(12), size=(90, 70))
    data = trained.dataset(photos, tmp_path / "data", splits="train=0.7,eval=0.3")
    said = train(data, tmp_path / "job", f"--backbone={RESNET}", *flags).stderr
    assert said.count("Computing the embeddings") == (0 if flags else 2)
    assert metrics(tmp_path / "job")["eval"]["accuracy"] == 1
    [answer] = answers(tmp_path / "job", [(photos / "blue" / "0.png").read_bytes()])
    assert answer["label"] == "blue"
