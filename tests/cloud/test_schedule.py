import json

import pytest
import yaml
from click.testing import CliRunner

from pipeline import __version__
from pipeline.cli.schedule import command
from pipeline.cloud import cron
from pipeline.errors import BadSettings, Failure
from tests.cloud.samples import write_rows
from tests.fakes.vertex_schedules import steps

IMAGES = "us-central1-docker.pkg.dev/my-project/shardmill"
WHERE = ["--project", "my-project", "--region", "us-central1"]


@pytest.fixture
def schedule(google, bucket, tmp_path):
    """Runs the command on a config with these changes, and returns what it printed."""

    def run(*flags, **changes):
        keys = {"input": f"{bucket}/raw", "output": f"{bucket}/data", "label": "species"}
        (tmp_path / "refresh.yaml").write_text(yaml.safe_dump(keys | changes))
        args = ["--config", tmp_path / "refresh.yaml", *WHERE, *flags]
        done = CliRunner().invoke(command, list(map(str, args)), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout.strip()

    return run


def pipeline_of(created):
    return created["createPipelineJobRequest"]["pipelineJob"]["pipelineSpec"]


def test_a_schedule_is_created_once_then_updated_then_deleted(google, emulator, schedule):
    google.fail("lose reply", "POST", "/schedules")
    name = schedule("--cron", "0 3 * * *")
    assert schedule("--cron", " TZ=Europe/Oslo 30 4 * * mon-fri", seed=7) == name
    [created] = google.schedules.all.values()
    assert created["cron"] == "TZ=Europe/Oslo 30 4 * * mon-fri"
    assert (created["maxConcurrentActiveRunCount"], "allowQueueing" in created) == ("1", False)
    for task, container in steps(pipeline_of(created)):
        assert not task["cachingOptions"].get("enableCache")
        assert yaml.safe_load(emulator.local(container["args"][1]).read_text())["seed"] == 7

    schedule("--delete")
    assert google.schedules.all == {}
    with pytest.raises(Failure, match="no schedule shardmill-refresh-data-"):
        schedule("--delete")


def test_the_training_step_asks_each_platform_for_its_gpu(google, emulator, schedule, tmp_path):
    saved = tmp_path / "pipeline.yaml"
    flags = ["--cron", "0 3 * * *", "--accelerator", "l4:2", "--save", saved, "--dry_run"]
    on_vertex = pipeline_of(json.loads(schedule(*flags)))
    for spec, kind in (
        (on_vertex, "NVIDIA_L4"),
        (yaml.safe_load(saved.read_text()), "nvidia.com/gpu"),
    ):
        asked = []
        for _, container in steps(spec):
            gpu = container.get("resources", {}).get("accelerator", {})
            assert ("--require_gpu" in container["args"]) == bool(gpu)
            asked.append(
                (container["args"][-1], container["image"], gpu.get("type"), gpu.get("count"))
            )
        assert asked == [
            ("preprocess", f"{IMAGES}/worker:{__version__}", None, None),
            ("train", f"{IMAGES}/trainer:{__version__}", kind, "2"),
            ("promote", f"{IMAGES}/worker:{__version__}", None, None),
        ]
    assert google.requests == emulator.requests == []


def test_the_steps_run_through_dataflow_and_vertex_ai(google, emulator, bucket, schedule):
    write_rows(emulator.local(f"{bucket}/raw/rows.json.bz2"), 200)
    google.endpoints.is_healthy = True
    name = schedule(
        *["--cron", "0 3 * * *"],
        runner="DataflowRunner",
        temp_location=f"{bucket}/tmp",
        train={"epochs": 1},
        vertex={"spot": True},
        deploy={"endpoint": "moose"},
    )
    summaries = [json.loads(printed) for printed in google.schedules.fire(name)]
    assert [summary["steps"] for summary in summaries] == [
        {"preprocess": "published"},
        {"train": "trained"},
        {"promote": "promoted", "deploy": "deployed"},
    ]
    [[version]] = google.endpoints.models.values()
    assert version["artifactUri"] == summaries[-1]["model"]

    assert json.loads(google.schedules.fire(name)[-1])["status"] == "unchanged"
    assert (len(google.dataflow.all), len(google.jobs.all)) == (1, 1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"input": "train=photos"}, "input /.*/photos is a local path"),
        ({"work_dir": "/models"}, "work_dir /models is a local path"),
        ({"transform": "mine.py"}, "transform mine.py is a local path"),
        ({"vertex": {"scale_tier": "BASIC_TPU"}}, "TPU build"),
        ({"train": {"epoks": 3}}, "--epoks"),
        ({"runner": "DataflowRunner"}, "needs a bucket"),
        ({"deploy": {"endpoint": "moose", "accelerator": "l5"}}, "not a GPU"),
        ({"vertex": {"master_image_uri": "example.test/mine"}}, "your own trainer"),
    ],
)
def test_what_would_fail_in_the_night_is_refused_now(google, schedule, changes, message):
    with pytest.raises(BadSettings, match=message):
        schedule("--cron", "0 3 * * *", **changes)
    assert google.requests == []


def test_an_input_that_is_already_there_is_looked_at(google, emulator, bucket, schedule):
    write_rows(emulator.local(f"{bucket}/raw/rows.json.bz2"), 10)
    with pytest.raises(BadSettings, match="has no label"):
        schedule("--cron", "0 3 * * *", label=None)
    assert google.requests == []


@pytest.mark.parametrize(
    "expression", ["*/15 0-23/2 1,15,31 JAN-Dec 7", "CRON_TZ=Etc/GMT+1 05 3 * * *"]
)
def test_valid_timetables(expression):
    assert cron.checked(expression) == expression


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("@daily", "five fields"),
        ("0 0 3 * * *", "five fields"),
        ("60 3 * * *", "valid minute"),
        ("0 */0 * * *", "valid hour"),
        ("0 3 0 * *", "valid day of the month"),
        ("0 3 * mon *", "valid month"),
        ("0 3 * * 1,", "valid day of the week"),
    ],
)
def test_bad_timetables(expression, message):
    with pytest.raises(BadSettings, match=message):
        cron.checked(expression)
