"""With default settings, real data reaches its bar, and every way to predict gives one answer."""

import base64
import json

import pytest

from benchmarks import quality
from tests import trained
from tests.commands import shardmill

WHERE = "--endpoint=trial", "--project=my-project", "--region=us-central1"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["penguins", "clinc150", "flowers"])
def test_predict_serve_and_an_endpoint_agree_with_evaluation(
    name, public_data, google, bucket, tmp_path
):
    job = quality.train(name, public_data, tmp_path)
    model, figures = job / "model", trained.metrics(job)["test"]
    assert figures["accuracy"] >= quality.BARS[name]

    records = trained.stored(tmp_path / "dataset", "test")
    if name == "flowers":
        paths = [public_data / name / record["image/filename"][0].decode() for record in records]
        truths = [path.parent.name for path in paths]
        instances = [{"b64": base64.b64encode(path.read_bytes()).decode()} for path in paths]
    else:
        instances = [trained.as_raw(record) for record in records]
        truths = [row.pop("Species" if name == "penguins" else "intent") for row in instances]
        paths = [trained.write_rows(tmp_path / "test.jsonl", instances)]

    with trained.serving("--model", model) as server:
        trained.assert_agrees(server.predict(instances), truths, figures)
    shardmill("deploy", "--model", model, "--staging-bucket", bucket, *WHERE)
    for target in ("--model", model), WHERE:
        lines = shardmill("predict", *target, *(f"--input={path}" for path in paths)).stdout
        trained.assert_agrees(list(map(json.loads, lines.splitlines())), truths, figures)
