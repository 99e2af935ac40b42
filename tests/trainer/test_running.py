"""Jobs that are killed, spread over devices, or given a bad dataset. All train on tiny images."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pipeline.dataset import manifest
from pipeline.model.saved import Model
from tests import trained
from tests.trained import TRAINER, metrics, train
from trainer.assessment import assess
from trainer.data import Source

SCRATCH = "--backbone=none"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return trained.write_colours(tmp_path_factory.mktemp("photos"), range(30))


@pytest.fixture
def data(photos, tmp_path):
    return trained.dataset(photos, tmp_path / "data", splits="train=0.8,eval=0.2", num_shards=1)


def history(job):
    return json.loads((job / "review.json").read_text())["history"]


def after(prelude):
    """The trainer, in a process that has first run `prelude`."""
    start = "from trainer import command, task; command.run(task.main, 'train')"
    return [sys.executable, "-c", f"{prelude}\n{start}"]


def interrupt(command, checkpoint, how):
    """Sends the signal once the job has written a new checkpoint."""
    before = checkpoint.exists() and checkpoint.stat().st_mtime_ns
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while (checkpoint.exists() and checkpoint.stat().st_mtime_ns) == before:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
        process.send_signal(how)
        return process.communicate()[1], process.returncode


def test_a_job_survives_kills_and_a_new_version_and_then_stays_finished(photos, data, tmp_path):
    job, first = tmp_path / "job", manifest.load(str(data))
    flags = SCRATCH, "--epochs=5", "--batch_size=2", "--checkpoint_steps=7"
    command = [*TRAINER, f"--data={data}", f"--job_dir={job}", *flags]
    checkpoint = job / "checkpoints" / "latest.npz"
    assert interrupt(command, checkpoint, signal.SIGKILL)[1] == -signal.SIGKILL

    more = trained.write_colours(tmp_path / "more", range(30, 40))
    trained.dataset([photos, more], data, splits="train=0.8,eval=0.2", num_shards=1)
    assert manifest.load(str(data)).version != first.version
    said, status = interrupt(command, checkpoint, signal.SIGTERM)
    assert "Resuming from step" in said
    assert status == 143
    stopped_at = re.search(r"(?m)^Stopped at step (\d+)", said)[1]

    said = train(data, job, *flags).stderr
    assert f"Resuming from step {stopped_at}," in said
    assert re.search(r"[\d,]+ examples/s +\d+% waiting for input", said)
    result = metrics(job)
    assert result["dataset_version"] == first.version
    assert result["eval"]["num_examples"] == first.splits["eval"].num_records
    assert result["test"] == {}
    assert [epoch["number"] for epoch in history(job)] == [1, 2, 3, 4, 5]
    best = history(job)[result["best_epoch"] - 1]["eval"]["loss"]
    assert result["eval"]["loss"] == pytest.approx(best, abs=1e-4)
    assert "eval/accuracy" in EventAccumulator(str(job / "logs")).Reload().Tags()["tensors"]

    assert "has already finished" in train(data, job).stderr
    assert metrics(job) == result
    shutil.rmtree(job / "model")
    assert "after epoch 5" in train(data, job).stderr
    assert (job / "model" / "saved_model.pb").exists()
    assert metrics(job) == result
    assert "began with --batch_size 2" in train(data, job, "--batch-size=4", status=2).stderr
    other = trained.dataset(more, tmp_path / "other")
    assert "holds a job on another dataset" in train(other, job, status=1).stderr


def test_two_workers_with_one_shard_count_each_record_once(data, tmp_path):
    def address():
        with socket.create_server(("127.0.0.1", 0)) as free:
            return f"127.0.0.1:{free.getsockname()[1]}"

    cluster = {"master": [address()], "worker": [address()], "ps": [address()]}

    def environment(kind):
        config = {"cluster": cluster, "task": {"type": kind, "index": 0}}
        return os.environ | {"TF_CONFIG": json.dumps(config)}

    job, flags = tmp_path / "job", (SCRATCH, "--epochs=8")
    command = [*TRAINER, f"--data={data}", f"--job-dir={job}", *flags]
    with subprocess.Popen(command, env=environment("worker")) as worker:
        try:
            assert "on 2 x CPU" in train(data, job, *flags, env=environment("master")).stderr
            assert worker.wait(60) == 0
        finally:
            worker.kill()
    assert_learned_and_counted_once(data, job)


def test_two_devices_need_no_configuration(data, tmp_path):
    two = after(
        "import tensorflow as tf; tf.config.set_logical_device_configuration("
        "tf.config.list_physical_devices('CPU')[0], [tf.config.LogicalDeviceConfiguration()] * 2)"
    )
    assert "on 2 x CPU" in train(data, tmp_path / "job", SCRATCH, "--epochs=8", program=two).stderr
    assert_learned_and_counted_once(data, tmp_path / "job")


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["mixed_float16", "mixed_bfloat16"])
def test_the_precisions_and_the_compiler_of_a_gpu_work_on_a_cpu(data, tmp_path, precision):
    as_on_a_gpu = after(
        "from trainer import devices\n"
        "class Forced(devices.Devices):\n"
        "    def __init__(self, *given):\n"
        "        super().__init__(*given)\n"
        f"        self.precision, self.use_xla = {precision!r}, True\n"
        "devices.Devices = Forced"
    )
    train(data, tmp_path / "job", SCRATCH, "--epochs=12", program=as_on_a_gpu)
    assert metrics(tmp_path / "job")["eval"]["accuracy"] == 1


def assert_learned_and_counted_once(data, job):
    """The loop's own evaluation, added up over workers, equals one process's of the export."""
    result = metrics(job)
    best = history(job)[result["best_epoch"] - 1]["eval"]
    assert best["num_examples"] == manifest.load(str(data)).splits["eval"].num_records
    assert best["loss"] == pytest.approx(result["eval"]["loss"], rel=1e-3, abs=1e-6)
    assert result["eval"]["accuracy"] == 1


def test_a_bucket_holds_the_data_and_the_job_and_classes_match_by_name(
    data, emulator, bucket, tmp_path
):
    shutil.copytree(data, emulator.local(f"{bucket}/data"))
    train(f"{bucket}/data", f"{bucket}/job", SCRATCH, "--epochs=8")
    assert_learned_and_counted_once(data, emulator.local(f"{bucket}/job"))

    colours = {"amber": (200, 150, 30), "red": trained.COLOURS["red"]}
    photos = trained.write_colours(tmp_path / "later", range(50, 54), colours=colours)
    later = str(trained.dataset(photos, tmp_path / "newer", splits="train=1"))
    model = Model(f"{bucket}/job/model")
    figures, mistakes = assess(model, Source(later, manifest.load(later)), "train")
    assert (figures.num_examples, figures.accuracy) == (8, 0.5)
    assert (figures.per_class["red"].recall, figures.per_class["amber"].recall) == (1, 0)
    assert [mistake.truth for mistake in mistakes] == [["amber"]] * 4
    assert all(mistake.picture.startswith(b"\xff\xd8") for mistake in mistakes)


@pytest.mark.parametrize(
    ("harm", "message"),
    [("delete", "is missing"), ("flip", "is damaged at byte")],
)
def test_a_bad_shard_is_named(data, tmp_path, harm, message):
    shard = data / manifest.load(str(data)).splits["train"].shards[0].path
    content = bytearray(shard.read_bytes())
    content[-100] ^= 1
    shard.unlink() if harm == "delete" else shard.write_bytes(content)
    assert f"{shard} {message}" in train(data, tmp_path / "job", SCRATCH, status=1).stderr
    assert not (tmp_path / "job" / "model").exists()


def test_a_dataset_that_cannot_be_trained_on_says_why(photos, tmp_path):
    job = tmp_path / "job"
    whole = trained.dataset(photos, tmp_path / "whole", splits="train=1")
    assert f"The eval split of {whole} is empty" in train(whole, job, status=1).stderr
    unlabelled = trained.dataset(photos / "red", tmp_path / "unlabelled")
    assert "has no label" in train(unlabelled, job, status=1).stderr
    assert "is not a dataset" in train(photos, job, status=1).stderr
    assert "--epochs" in train(whole, job, "--epochs=0", "--check", status=2).stderr
    assert not job.exists()
    (job / "model").mkdir(parents=True)
    assert "was not written by this trainer" in train(whole, job, status=1).stderr
