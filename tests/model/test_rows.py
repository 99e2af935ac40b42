"""The penguins model, through `predict` and `serve`, after its dataset is gone."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from pipeline.inputs import ranges
from pipeline.inputs.listing import list_inputs
from pipeline.model import card
from pipeline.model.server import MAX_BODY_BYTES
from pipeline.stages.predict import graph
from tests import trained
from tests.commands import shardmill


@pytest.fixture(scope="module")
def penguins(public_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("penguins")
    data = trained.dataset(public_data / "json/penguins.json", folder / "data", label="Species")
    trained.train(data, folder / "job")
    rows = [trained.as_raw(record) for record in trained.stored(data, "test")]
    shutil.rmtree(data)
    return SimpleNamespace(
        model=folder / "job" / "model",
        figures=trained.metrics(folder / "job")["test"],
        truths=[row.pop("Species") for row in rows],
        rows=rows,
    )


@pytest.fixture(scope="module")
def server(penguins):
    routes = {"AIP_HEALTH_ROUTE": "/v1/models/m", "AIP_PREDICT_ROUTE": "/v1/models/m:predict"}
    environment = os.environ | routes | {"AIP_STORAGE_URI": str(penguins.model)}
    with trained.serving(env=environment) as server:
        server.first_health = server.ask("/health")
        assert server.process.stderr.readline() == "Ready.\n"
        yield server


def test_the_default_settings_reach_the_bar(penguins):
    assert penguins.figures["accuracy"] >= 0.95


def test_predict_agrees_with_evaluation_and_goes_on_after_bad_records(penguins, tmp_path):
    bad = [
        '{"Island": ',
        '{"Body Mass (g)": "heavy"}',
        '{"colour": "black"}',
        '{"Sex": ["a", "b"]}',
    ]
    lines = [json.dumps(row) for row in penguins.rows]
    source = tmp_path / "new.jsonl"
    source.write_text("\n".join([*lines[:2], *bad, *lines[2:]]))
    done = shardmill("predict", "--model", penguins.model, "--input", source)
    results = [json.loads(line) for line in done.stdout.splitlines()]

    assert [(r["source"], r["position"]) for r in results] == [
        (str(source), f"line {number + 1}") for number in range(len(lines) + len(bad))
    ]
    starts = "not valid JSON", "Body Mass (g) is not an int", "it has none of", "Sex has 2 values"
    assert all(r["error"].startswith(s) for r, s in zip(results[2:6], starts, strict=True))
    trained.assert_agrees(results[:2] + results[6:], penguins.truths, penguins.figures)
    assert done.stderr == f"{len(lines)} predicted, 4 with errors.\n"


def test_a_beam_job_keeps_order_and_lines_across_the_parts_of_a_file(
    penguins, tmp_path, monkeypatch
):
    cut = ranges.cut
    monkeypatch.setattr(ranges, "cut", lambda size, codec, _: cut(size, codec, 300_000))
    copies = 300
    large = trained.write_rows(tmp_path / "b.jsonl", penguins.rows * copies)
    small = tmp_path / "a.jsonl"
    small.write_text("\n{broken}\n" + json.dumps(penguins.rows[0]))
    model, output = str(penguins.model), tmp_path / "out" / "predictions.jsonl"
    listing = list_inputs([str(small), str(large)])
    assert len(graph.units.for_json(list(enumerate(listing.files)), None)) > 3

    tally = graph.run(model, card.load(model), listing, str(output), ["--direct_num_workers=1"])
    broken, _, *results = map(json.loads, output.read_text().splitlines())
    assert (tally.predicted, tally.refused) == (len(results) + 1, 1)
    assert (broken["source"], broken["position"]) == (str(small), "line 2")
    assert [r["position"] for r in results] == [f"line {n + 1}" for n in range(len(results))]
    count = len(penguins.rows)
    assert [r["label"] for r in results] == [r["label"] for r in results[:count]] * copies
    trained.assert_agrees(results[-count:], penguins.truths, penguins.figures)
    assert os.listdir(output.parent) == [output.name]


def test_a_file_that_is_cut_short_leaves_no_output(penguins, tmp_path):
    source, output = tmp_path / "cut.json", tmp_path / "predictions.jsonl"
    source.write_text("[\n" + "".join(json.dumps(row) + ",\n" for row in penguins.rows))
    done = shardmill(
        "predict", "--model", penguins.model, "--input", source, "--output", output, status=1
    )
    assert "never closes" in done.stderr
    assert os.listdir(tmp_path) == [source.name]


def test_mistaken_flags_are_explained(penguins, public_data, tmp_path):
    source = trained.write_rows(tmp_path / "new.jsonl", penguins.rows)

    def refusal(*flags, model=penguins.model, status=2):
        return shardmill("predict", "--model", model, *flags, status=status).stderr

    assert "The model takes json" in refusal("--input", public_data / "camera")
    assert "is also an input" in refusal("--input", source, "--output", source)
    assert "needs --model, and an --output" in refusal("--input", source, "--runner=DirectRunner")
    assert "Unknown flag --outptu" in refusal("--input", source, "--outptu", "x")
    job = penguins.model.parent
    assert f"Did you mean {penguins.model}?" in refusal("--input", source, model=job, status=1)


def test_the_port_opens_on_loopback_before_the_model_has_loaded(server):
    assert server.address.startswith("http://127.0.0.1:")
    assert server.first_health == (503, {"error": "The model is still loading."})
    assert server.ask("/health") == server.ask("/v1/models/m") == (200, {"status": "ready"})


def test_serve_agrees_with_evaluation(server, penguins):
    body = {"instances": penguins.rows, "parameters": {}}
    _, reply = server.ask("/v1/models/m:predict", body)
    trained.assert_agrees(reply["predictions"], penguins.truths, penguins.figures)


def test_concurrent_requests_each_get_their_own_answers(server, penguins):
    expected = [each["scores"] for each in server.predict(penguins.rows)]

    def ask(number):
        instances = penguins.rows[number % 20 :][:3] + [7] * (number % 5 == 0)
        return server.ask("/predict", {"instances": instances})

    with ThreadPoolExecutor(16) as pool:
        for number, (status, reply) in enumerate(pool.map(ask, range(200))):
            if number % 5 == 0:
                assert (status, reply["error"]) == (
                    400,
                    "instances[3]: not a JSON object: a number",
                )
            else:
                assert [each["scores"] for each in reply["predictions"]] == [
                    pytest.approx(scores, abs=1e-5) for scores in expected[number % 20 :][:3]
                ]


def test_nan_as_python_writes_it_is_a_missing_value(server):
    row = {"Island": "Dream", "Flipper Length (mm)": 190}
    assert server.predict([row | {"Beak Depth (mm)": float("nan")}]) == server.predict([row])
    assert server.predict([row | {"unused": "\ud83d"}]) == server.predict([row])


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b"", 400, "Not JSON"),
        (b'{"instances": [', 400, "Not JSON"),
        (b"\xff\xfe\xfd", 400, "Not JSON"),
        pytest.param(b'{"instances": ' + b"[" * 100_000, 400, "Not JSON", id="deep"),
        (b"[]", 400, "Expected `object`"),
        (b'{"rows": []}', 400, "missing required field `instances`"),
        (b'{"instances": {}}', 400, "Expected `array`"),
        (b'{"instances": []}', 400, "There are no instances"),
        (b'{"instances": [{}]}', 400, "none of the model's features"),
        (b'{"instances": [{"Island": "\\ud800"}]}', 400, "Island is invalid UTF-8 or a lone"),
        (b'{"instances": [{"Species": "Adelie"}]}', 400, "none of the model's features"),
        (b'{"instances": [{"Beak Depth (mm)": 1e39}]}', 400, "Beak Depth (mm)"),
        pytest.param({"instances": [{}] * 10_001}, 413, "at most 10,000", id="many"),
        pytest.param(b" " * (MAX_BODY_BYTES + 1), 413, "The body is over", id="large"),
        pytest.param(b" " * (MAX_BODY_BYTES * 2), 413, "The body is over", id="far too large"),
    ],
)
def test_a_bad_request_gets_a_clear_refusal(server, penguins, body, status, message):
    found, reply = server.ask("/predict", body)
    assert found == status
    assert message in reply["error"]
    assert len(server.predict(penguins.rows[:1])) == 1


def test_a_server_whose_model_is_damaged_exits(penguins, tmp_path):
    shutil.copytree(penguins.model, tmp_path / "model")
    (tmp_path / "model" / "saved_model.pb").write_bytes(b"cut")
    done = shardmill("serve", "--model", tmp_path / "model", "--port=0", status=1, timeout=120)
    assert "does not load" in done.stderr
