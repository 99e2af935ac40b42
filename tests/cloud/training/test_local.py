import json
import os
import signal
import subprocess
import time
import zipfile

import psutil
import pytest

from pipeline.cloud.training import archives
from pipeline.cloud.training.install import install
from pipeline.errors import Failure
from tests.cloud.samples import write_dataset, write_package
from tests.commands import SHARDMILL, shardmill

OWN = ["--package-path", "trainer", "--module-name", "trainer.task"]

WAITS = """
import json, os, pathlib, signal, subprocess, sys, time
task = json.loads(os.environ["TF_CONFIG"])["task"]
saved = pathlib.Path(task["type"] + ".saved")
signal.signal(signal.SIGTERM, lambda *_: (saved.touch(), os._exit(0)))
pids = [os.getpid()]
if "--child" in sys.argv:
    pids.append(subprocess.Popen(["sleep", "600"]).pid)
pathlib.Path(task["type"]).write_text(json.dumps(pids))
os.rename(task["type"], task["type"] + ".pids")
while task["type"] == "worker" and "--fail" in sys.argv:
    time.sleep(0.02)
    if os.path.exists("chief.pids"):
        sys.exit(3)
time.sleep(600)
"""


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def survivors(folder):
    pids = [pid for file in folder.glob("*.pids") for pid in json.loads(file.read_text())]
    assert pids
    for _ in range(200):
        alive = [p for p in psutil.process_iter(["status"]) if p.pid in pids]
        if not (alive := [p for p in alive if p.info["status"] != psutil.STATUS_ZOMBIE]):
            break
        time.sleep(0.05)
    return alive


@pytest.mark.parametrize(("compression", "word"), [("gzip", "GZIP"), ("none", "")])
def test_a_package_named_trainer_gets_its_job_dir_and_shards(tmp_path, compression, word):
    write_package(tmp_path)
    write_dataset(str(tmp_path / "my data"), compression)
    done = shardmill(
        *["train", *OWN, "--data", "my data", "--job_dir", "job", "--rate_0=1", "--"],
        *["--train={train_files}", "--eval", "{eval_files}", "{compression}", '{"data": 1}'],
    )
    shards = f"{tmp_path}/my data/versions/v1"
    assert json.loads(done.stdout)["args"] == [
        *["--job-dir", f"{tmp_path}/job", "--rate_0=1"],
        *[f"--train={shards}/train-0,{shards}/train-1", "--eval", f"{shards}/eval-0"],
        *[word, '{"data": 1}'],
    ]


def test_a_cluster_has_a_chief_and_the_replicas_asked_for(tmp_path):
    write_package(tmp_path)
    counts = ["--parameter-server-count", 1, "--evaluator-count", 1]
    done = shardmill("train", "local", *OWN, "--distributed", *counts)
    configs = [json.loads(line)["tf_config"] for line in done.stdout.splitlines()]
    tasks = sorted((config["task"]["type"], config["task"]["index"]) for config in configs)
    assert tasks == [("chief", 0), ("evaluator", 0), ("ps", 0), ("worker", 0), ("worker", 1)]
    cluster = configs[0]["cluster"]
    assert all(config["cluster"] == cluster for config in configs)
    assert list(cluster) == ["chief", "worker", "ps"]
    assert len({address for addresses in cluster.values() for address in addresses}) == 4


def test_a_failed_worker_stops_every_process(tmp_path):
    write_package(tmp_path, WAITS)
    flags = ["--distributed", "--worker-count", 1, "--", "--fail", "--child"]
    done = shardmill("train", *OWN, *flags, status=1)
    assert "worker 0 exited with status 3" in done.stderr
    assert survivors(tmp_path) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_trainer_outlives_the_command(tmp_path, number):
    write_package(tmp_path, WAITS)
    command = subprocess.Popen(
        [SHARDMILL, "train", *OWN, "--distributed", "--worker-count=1"],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while len(list(tmp_path.glob("*.pids"))) < 2:
        assert command.poll() is None
        time.sleep(0.05)
    command.send_signal(number)
    assert command.wait() != 0
    assert survivors(tmp_path) == []
    assert len(list(tmp_path.glob("*.saved"))) == (0 if number == signal.SIGKILL else 2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (OWN[:2], "needs --module-name"),
        ([*OWN[:3], "trainer.tsak"], "Did you mean 'trainer.task'"),
        ([*OWN[:3], "trainer/task.py"], "such as trainer.task"),
        (["--package-path", ".", *OWN[2:]], "no __init__.py"),
        ([*OWN, "--", "{train_files}"], "Name it with --data"),
        ([*OWN, "--worker-count", 2], "need --distributed"),
        ([*OWN, "--distribted"], "Did you mean --distributed?"),
        ([*OWN, "--job-dir", "s3://b/job"], "neither local nor gs://"),
        (["--epochs=none"], "Try 'shardmill train --help'"),
    ],
)
def test_mistakes_are_named(tmp_path, flags, message):
    write_package(tmp_path)
    assert message in shardmill("train", *flags, status=2).stderr


def test_help_lists_the_verbs_and_the_built_in_trainers_flags_beside_a_users_trainer(tmp_path):
    write_package(tmp_path)
    words = set(shardmill("train", "--help").stdout.split())
    assert {"submit", "--data", "--job-dir", "--distributed", "--epochs"} <= words


def test_packages_are_installed_aside_and_need_no_index_for_what_is_here(tmp_path, monkeypatch):
    package = write_package(tmp_path / "mine", "import trainer, yaml; print(trainer.__file__)")
    setup = "setup(name='mine', packages=['trainer'], install_requires=['pyyaml', 'tensorflow'])"
    (package.parent / "setup.py").write_text(f"from setuptools import setup; {setup}")
    wheel = archives.build(package, str(tmp_path))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    printed = shardmill("train", "--packages", wheel, *OWN[2:]).stdout.strip()
    assert printed.endswith("/site/trainer/__init__.py") and not os.path.exists(printed)


def test_a_requirement_of_a_requirement_may_not_replace_what_tensorflow_needs(
    tmp_path, monkeypatch
):
    def wheel(name, requires=""):
        path = tmp_path / f"{name}-1-py3-none-any.whl"
        with zipfile.ZipFile(path, "w") as file:
            metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n{requires}"
            file.writestr(f"{name}-1.dist-info/METADATA", metadata)
            file.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        return str(path)

    wheel("protobuf")
    wheel("helper", "Requires-Dist: protobuf<2")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    with pytest.raises(Failure, match="would install protobuf==1 over"):
        install([wheel("mine", "Requires-Dist: helper")], str(tmp_path))
