"""Raw files in a bucket, through Dataflow and a job of two machines, to an endpoint's answers."""

import json

import pytest
import tensorflow as tf
from apache_beam.portability.api import beam_runner_api_pb2
from tensorflow.core.protobuf import saved_model_pb2

from pipeline.dataset import manifest, storage, transformed
from tests.cloud.samples import write_rows
from tests.commands import shardmill

WHERE = ["--project", "my-project", "--region", "us-central1"]
TUNING_FILE = """
trainingInput:
  hyperparameters:
    hyperparameterMetricTag: val_loss
    goal: MINIMIZE
    params: [{parameterName: learning_rate, type: DISCRETE, discreteValues: [0.002]}]
"""


def records(folder):
    """Each shard's records, in order."""
    found = manifest.load(str(folder))
    return {
        split: [
            [
                tf.train.Example.FromString(r)
                for r in tf.data.TFRecordDataset(path, "GZIP").as_numpy_iterator()
            ]
            for path in found.shard_paths(str(folder), split)
        ]
        for split in found.splits
    }


def fitted(folder):
    """The transform's vocabularies, and the statistics that it holds as constants."""
    transform = folder / manifest.load(str(folder)).transform
    saved = saved_model_pb2.SavedModel.FromString(
        (transform / "transform_fn/saved_model.pb").read_bytes()
    )
    nodes = saved.meta_graphs[0].graph_def.node
    values = [node.attr["value"].tensor for node in nodes if node.op == "Const"]
    numbers = [
        tf.make_ndarray(value).round(9).tolist() for value in values if value.dtype == tf.float64
    ]
    files, layout = [*transform.glob("transform_fn/assets/*")], transformed.load(str(transform))
    assert numbers and files
    return numbers, layout.inputs, layout.outputs, {file.name: file.read_bytes() for file in files}


def steps_before(graph, name):
    """The kinds of step that feed the named one, nearest first."""
    leaves = [step for step in graph.components.transforms.values() if not step.subtransforms]
    producers = {output: step for step in leaves for output in step.outputs.values()}
    [step] = [step for step in leaves if step.unique_name.endswith(name)]
    while step.inputs:
        step = producers[next(iter(step.inputs.values()))]
        yield step.spec.urn.split(":")[2]


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_from_raw_files_to_an_endpoint(google, emulator, bucket, tmp_path):
    rows = write_rows(emulator.local(f"{bucket}/raw/rows.json.bz2"), 600)
    flags = ["--label", "species", "--num_shards", 4]
    cloud = ["--runner", "DataflowRunner", *WHERE, "--temp_location", f"{bucket}/tmp"]
    shardmill(
        "preprocess", "--input", f"{bucket}/raw", "--output", f"{bucket}/data", *flags, *cloud
    )
    raw = emulator.local(f"{bucket}/raw")
    shardmill("preprocess", "--input", raw, "--output", tmp_path / "data", *flags)
    assert records(emulator.local(f"{bucket}/data")) == records(tmp_path / "data")
    assert fitted(emulator.local(f"{bucket}/data")) == fitted(tmp_path / "data")
    [submitted] = google.dataflow.all.values()
    staged = google.dataflow.staged(submitted)["pipeline.pb"].read_bytes()
    assert str(tmp_path.parent).encode() not in staged
    # Dataflow fuses steps into one worker unless a grouping lies between them.
    graph = beam_runner_api_pb2.Pipeline.FromString(staged)
    assert list(steps_before(graph, "Extract/Work"))[:2] == ["pardo", "group_by_key"]

    job = ["--data", f"{bucket}/data", "--job-dir", f"{bucket}/job", *WHERE, "--worker-count", 1]
    done = shardmill("train", "submit", "moose", *job, "--stream-logs", "--", "--epochs", 3)
    assert "ERROR" not in done.stdout
    metrics = json.loads(emulator.local(f"{bucket}/job/metrics.json").read_text())
    assert metrics["eval"]["accuracy"] == 1

    (tmp_path / "tuning.yaml").write_text(TUNING_FILE)
    search = [
        *job[:2],
        "--job-dir",
        f"{bucket}/search",
        *WHERE,
        "--config",
        tmp_path / "tuning.yaml",
    ]
    shardmill("train", "submit", "search", *search, "--stream-logs", "--", "--epochs", 1)
    [trial] = list(google.jobs.all.values())[-1]["trials"]
    folder = emulator.local(f"{bucket}/search/1")
    assert json.loads((folder / "job.json").read_text())["learning_rate"] == 0.002
    loss = json.loads((folder / "metrics.json").read_text())["eval"]["loss"]
    assert trial["finalMeasurement"]["metrics"] == [{"metricId": "val_loss", "value": loss}]

    shardmill("deploy", "--model", f"{bucket}/job/model", "--endpoint", "moose", *WHERE)
    asked = [*rows[:200], {"size": "large"}, {"size": 9, "coat": "x" * 1_500_000}, rows[200]]
    (tmp_path / "new.jsonl").write_text("".join(json.dumps(row) + "\n" for row in asked))
    predict = ["predict", "--input", tmp_path / "new.jsonl"]
    remote = lines(shardmill(*predict, "--endpoint", "moose", *WHERE))
    assert [line.get("label") for line in remote] == [row.get("species") for row in asked]
    assert "large" in remote[200]["error"] and "1,500,000" in remote[201]["error"]
    local = lines(shardmill(*predict, "--model", f"{bucket}/job/model"))
    for theirs, ours in zip(remote[:200], local[:200], strict=True):
        assert theirs == ours | {"scores": pytest.approx(ours["scores"], abs=1e-5)}


@pytest.mark.slow
def test_photos_are_converted_and_predicted_on_dataflow(google, emulator, bucket, public_data):
    photos = sorted((public_data / "flowers").glob("*/*.jpg"))[::10]
    for photo in photos:
        storage.write(f"{bucket}/photos/{photo.parent.name}/{photo.name}", photo.read_bytes())
    cloud = ["--runner", "DataflowRunner", *WHERE, "--temp_location", f"{bucket}/tmp"]
    data, job = f"{bucket}/data", f"{bucket}/job"
    done = shardmill("preprocess", "--input", f"train={bucket}/photos", "--output", data, *cloud)
    assert "WARNING" not in done.stderr
    assert manifest.load(data).counts.written == len(photos)

    flags = ["--data", data, "--job-dir", job, "--epochs", 1, "--backbone", "none"]
    shardmill("train", "--distributed", "--worker-count", 1, *flags)
    predict = ["predict", "--model", f"{job}/model", "--input", f"{bucket}/photos"]
    shardmill(*predict, "--output", f"{bucket}/answers.jsonl", *cloud)
    answers = map(json.loads, storage.read(f"{bucket}/answers.jsonl").splitlines())
    for theirs, ours in zip(answers, lines(shardmill(*predict)), strict=True):
        assert theirs == ours | {"scores": pytest.approx(ours["scores"], abs=1e-5)}
