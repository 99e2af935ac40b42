"""`submit --dry-run`: what is asked of Vertex AI, and what is refused before asking."""

import json
import os
import shutil
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from google.cloud import aiplatform_v1

from pipeline import __version__
from pipeline.cli.train import command
from pipeline.cloud import hardware
from pipeline.cloud.training import archives, checks
from pipeline.errors import BadSettings
from tests.cloud.samples import write_package
from tests.commands import shardmill
from tests.fakes.loopback import parsed

WHERE = ["--project", "my-project", "--region", "us-central1", "--job-dir", "gs://b/job"]
OWN = ["--package-path", "trainer", "--module-name", "trainer.task"]
L4 = {"machineType": "g2-standard-8", "acceleratorType": "NVIDIA_L4", "acceleratorCount": 1}

LEGACY_FILE = """\ufefftrainingInput:
  scaleTier: CUSTOM
  masterType: n1-highcpu-16
  masterConfig:
    acceleratorConfig: {count: '2', type: NVIDIA_TESLA_K80}
    diskConfig: {bootDiskSizeGb: 200}
  workerType: complex_model_m_p100
  workerCount: 3
  parameterServerConfig:
  evaluatorType: large_model
  evaluatorCount: 1
  runtimeVersion: 2.10
  pythonVersion: 3.7
  args: [--epochs, 2]
  serviceAccount: job@my-project.iam.gserviceaccount.com
  scheduling: {maxRunningTime: 7200s, strategy: LOW_COST, priority: 5}
labels: {team: vision}
"""
TUNING_FILE = """
trainingInput:
  hyperparameters:
    goal: MAXIMIZE
    hyperparameterMetricTag: val_accuracy
    maxTrials: 4
    maxParallelTrials: 2
    params:
    - {parameterName: learning-rate, type: DOUBLE, minValue: 1e-4, maxValue: 0.1,
       scaleType: UNIT_LOG_SCALE}
    - {parameterName: epochs, type: INTEGER, minValue: 1, maxValue: 5}
    - {parameterName: batch_size, type: DISCRETE, discreteValues: [64, 32]}
    - {parameterName: backbone, type: CATEGORICAL, categoricalValues: [none]}
"""


@pytest.fixture(autouse=True)
def contacts_nothing(google, emulator, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert emulator.requests == []


def dry_run(*flags, config=None):
    """The request, as Google's schema reads it, and the notes."""
    if config:
        with open("config.yaml", "w") as file:
            file.write(config)
        flags = ("--config", "config.yaml", *flags)
    args = ["submit", "my_job", "--dry-run", "--data", "gs://b/data", *WHERE, *flags]
    done = CliRunner().invoke(command, args, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    request = json.loads(done.stdout)
    kind = "Custom" if "customJob" in request else "HyperparameterTuning"
    parsed(getattr(aiplatform_v1, f"Create{kind}JobRequest"), request)
    return request.get("customJob") or request["hyperparameterTuningJob"], done.stderr


def machines(job):
    pools = job["jobSpec"]["workerPoolSpecs"]
    return [pool and (pool["replicaCount"], *pool["machineSpec"].values()) for pool in pools]


def test_the_built_in_trainers_machines_restart_together(tmp_path):
    job, _ = dry_run("--worker-count", "1", "--spot")
    assert job["jobSpec"]["scheduling"] == {"restartJobOnWorkerRestart": True, "strategy": "SPOT"}
    write_package(tmp_path)
    assert "scheduling" not in dry_run("--worker-count", "1", *OWN)[0]["jobSpec"]


def test_a_gpu_tier(google):
    flags = ["--data", "gs://b/data", *WHERE, "--scale_tier", "basic-gpu", "--labels", "a=1,b="]
    done = shardmill("train", "submit", "my_job", *flags, "--dry_run", "--", "--epochs", 10)
    container = {
        "imageUri": f"us-central1-docker.pkg.dev/my-project/shardmill/trainer:{__version__}",
        "command": ["python", "-P", "-m", "pipeline.cloud.container.entry", "trainer.task"],
        "args": [
            "--job-dir",
            "gs://b/job",
            "--data",
            "gs://b/data",
            "--require_gpu",
            "--epochs",
            "10",
        ],
    }
    assert json.loads(done.stdout) == {
        "parent": "projects/my-project/locations/us-central1",
        "customJob": {
            "displayName": "my_job",
            "labels": {"a": "1", "b": ""},
            "jobSpec": {
                "workerPoolSpecs": [
                    {"machineSpec": L4, "replicaCount": 1, "containerSpec": container}
                ],
                "baseOutputDirectory": {"outputUriPrefix": "gs://b/job"},
            },
        },
    }
    assert (
        done.stderr
        == "BASIC_GPU's master: standard_gpu becomes g2-standard-8 with 1 x NVIDIA_L4.\n"
    )
    assert google.requests == []


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", [(1, "n1-standard-4")]),
        ("--scale-tier STANDARD_1", [(1, "n1-standard-8"), (4, "n1-standard-8")]),
        ("--scale-tier PREMIUM_1", [(1, "n1-highcpu-16"), (19, "n1-highcpu-16")]),
        ("--scale-tier BASIC_GPU --worker-count 2", [(1, *L4.values()), (2, *L4.values())]),
        ("--scale-tier BASIC_GPU --accelerator t4:2", [(1, "n1-standard-4", "NVIDIA_TESLA_T4", 2)]),
        ("--machine-type a2-highgpu-2g", [(1, "a2-highgpu-2g", "NVIDIA_TESLA_A100", 2)]),
        ("--master-accelerator count=1,type=nvidia-tesla-k80", [(1, *L4.values())]),
        (
            "--master-machine-type n1-highmem-8 --accelerator p100 --use-chief-in-tf-config true",
            [(1, "g2-standard-16", "NVIDIA_L4", 1)],
        ),
        ("--worker-count 2 --worker-accelerator l4", [(1, *L4.values()), (2, *L4.values())]),
    ],
)
def test_machines(flags, expected):
    assert machines(dry_run(*flags.split())[0]) == expected


def test_every_legacy_name_and_pairing_is_valid_today():
    for machine in hardware.LEGACY_MACHINES.values():
        assert (
            machine in hardware.GPU_MACHINES
            if machine.gpus
            else machine.type in hardware.CPU_MACHINES
        )
    for machine in hardware.GPU_MACHINES:
        assert parsed(aiplatform_v1.MachineSpec, machine.spec()) == machine.spec()


def test_parameter_servers_are_kept_only_for_a_users_own_trainer():
    assert "Dropping 3 parameter server(s)" in dry_run("--scale-tier", "STANDARD_1")[1]
    job, _ = dry_run("--scale-tier", "STANDARD_1", "--packages", "gs://b/t.tar.gz", *OWN[2:])
    assert machines(job)[2] == (3, "n1-standard-4")


def test_a_project_with_no_build_of_its_own_keeps_its_requirements(tmp_path):
    (write_package(tmp_path) / "words.txt").touch()
    write_package(tmp_path / "notebooks")
    (tmp_path / "pyproject.toml").write_text(
        '[project]\nname = "mine"\nversion = "1"\ndependencies = ["nltk"]'
    )
    (tmp_path / "scratch").mkdir()
    wheel = zipfile.ZipFile(archives.build(tmp_path / "trainer", "scratch"))
    files = [name for name in wheel.namelist() if "dist-info" not in name]
    assert sorted(files) == ["trainer/__init__.py", "trainer/task.py", "trainer/words.txt"]
    assert b"Requires-Dist: nltk" in wheel.read("mine-1.dist-info/METADATA")


def test_a_legacy_file_with_a_users_package(tmp_path):
    write_package(tmp_path)
    job, notes = dry_run(*OWN, "--worker-count", "2", config=LEGACY_FILE)
    assert machines(job) == [
        (1, "g2-standard-24", "NVIDIA_L4", 2),
        (2, "g2-standard-48", "NVIDIA_L4", 4),
        {},
        (1, "n1-highmem-8"),
    ]
    spec = job["jobSpec"]
    assert spec["scheduling"] == {"timeout": "7200s", "strategy": "SPOT"}
    assert spec["serviceAccount"] == "job@my-project.iam.gserviceaccount.com"
    assert job["labels"] == {"team": "vision"}
    master = spec["workerPoolSpecs"][0]
    assert master["diskSpec"] == {"bootDiskType": "pd-ssd", "bootDiskSizeGb": 200}
    assert master["containerSpec"]["args"] == ["--job-dir", "gs://b/job", "--epochs", "2"]
    assert master["containerSpec"]["env"] == [{"name": "TF_USE_LEGACY_KERAS", "value": "1"}]
    assert "n1-highcpu-16 with 2 x NVIDIA_TESLA_K80 becomes g2-standard-24" in notes
    assert "Runtime version 2.10 becomes" in notes and "Ignoring scheduling.priority" in notes
    assert sorted(path.name for path in tmp_path.iterdir()) == ["config.yaml", "trainer"]


def test_each_key_that_has_no_effect_gets_a_note():
    config = """
    jobId: other
    trainingInput:
      workerCount: 1
      workerConfig: {imageUri: example.test/mine, tpuTfVersion: '2.1', containerArgs: [-v]}
    """
    assert dry_run("--image", "ours", config=config)[1].splitlines() == [
        "Ignoring workerConfig.tpuTfVersion: Vertex AI has no such setting.",
        "Ignoring jobId: the job is named my_job.",
        "Ignoring workerConfig's containerCommand and containerArgs: no image of its own runs.",
        "The image example.test/mine becomes ours.",
    ]


def test_a_file_that_names_its_own_image():
    config = "trainingInput: {masterConfig: {imageUri: example.test/mine, containerArgs: [-v]}}"
    job, _ = dry_run("--", "--depth=3", config=config)
    assert job["jobSpec"]["workerPoolSpecs"][0]["containerSpec"] == {
        "imageUri": "example.test/mine",
        "args": ["-v", "--job-dir", "gs://b/job", "--depth=3"],
    }


def test_an_unknown_flag_is_not_taken_for_one_of_a_users_trainer(tmp_path):
    write_package(tmp_path)
    flags = [*WHERE, *OWN, "--kms-key", "k", "--", "--depth=3"]
    done = shardmill("train", "submit", "my_job", *flags, status=2)
    assert "--kms-key is not a flag of submit" in done.stderr


def test_hyperparameters_make_a_tuning_job():
    job, _ = dry_run(config=TUNING_FILE)
    assert (job["maxTrialCount"], job["parallelTrialCount"]) == (4, 2)
    assert job["studySpec"] == {
        "metrics": [{"metricId": "val_accuracy", "goal": "MAXIMIZE"}],
        "parameters": [
            {
                "parameterId": "learning-rate",
                "doubleValueSpec": {"minValue": 0.0001, "maxValue": 0.1},
                "scaleType": "UNIT_LOG_SCALE",
            },
            {"parameterId": "epochs", "integerValueSpec": {"minValue": 1, "maxValue": 5}},
            {"parameterId": "batch_size", "discreteValueSpec": {"values": [32, 64]}},
            {"parameterId": "backbone", "categoricalValueSpec": {"values": ["none"]}},
        ],
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("val_accuracy", "auc", "Use one of accuracy"),
        ("val_accuracy", "loss", "Set goal: MINIMIZE"),
        ("learning-rate", "dropout", "--dropout"),
        ("minValue: 1e-4", "minValue: 0", "values above 0"),
        ("learning-rate, type", "learning rate, type", "a name without spaces"),
        ("[none]", "[none, config.yaml, other]", "config.yaml is a local path"),
        ("maxValue: 5", "maxValue: 0", "no smaller"),
        ("maxTrials: 4", "algorithm: GRID_SEARCH", "Make it DISCRETE"),
        ("maxTrials: 4", "maxTrails: 4", "Did you mean 'maxTrials'"),
        ("maxTrials: 4", "maxTrials: many", "hyperparameters.maxTrials cannot be 'many'"),
        ("trainingInput:", "scaleTier: BASIC\ntrainingInput:", "indented under trainingInput"),
        ("trainingInput:", "scaleTier: [", "not valid YAML"),
    ],
)
def test_a_bad_file_is_refused(old, new, message):
    with pytest.raises(BadSettings, match=message):
        dry_run(config=TUNING_FILE.replace(old, new))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--scale-tier BASIC_TPU", "TPU build"),
        ("--machine-type cloud_tpu", "TPU build"),
        ("--scale-tier HUGE", "not a scale tier"),
        ("--scale-tier BASIC_GPU --machine-type n1-standard-8", "has none"),
        ("--machine-type n1-standard-8 --accelerator l4", "Use g2-standard-8"),
        ("--machine-type n1-standard-32 --accelerator t4", "does not offer"),
        ("--machine-type n1-standart-8", "Did you mean 'n1-standard-8'"),
        ("--accelerator l4:3", r"one of \[1, 2, 4, 8\]"),
        ("--accelerator l4 --worker-count 1 --worker-machine-type standard", "same number of GPUs"),
        ("--worker-accelerator l4", "no worker"),
        ("--data out/photos", "--data out/photos is a local path"),
        ("--job-dir jobs/1", "--job-dir jobs/1 is a local path"),
        ("-- --backbone=./preset", "./preset is a local path"),
        ("-- --backbone ./pre*", r"./pre\* is a local path"),
        ("-- --backbone preset", "argument preset is a local path"),
        ("-- --backbone=preset", "argument preset is a local path"),
        ("-- --fine_tune --backbone none", "needs a backbone"),
        ("-- --job_dir=gs://b/other", "--job_dir is a flag of submit"),
        ("--region us-central1-a", "may be a zone"),
        ("--labels Team=x", "label 'Team=x'"),
        ("-- --epoks 3", "--epoks"),
        ("--module-name mine.task", "needs --package-path"),
        ("--config absent.yaml", "no such file"),
    ],
)
def test_bad_flags_are_refused(tmp_path, flags, message):
    (tmp_path / "preset").mkdir()
    with pytest.raises(BadSettings, match=message):
        dry_run(*flags.split())


def test_arguments_past_the_limit_are_refused():
    checks.length(["x" * 100_000])
    with pytest.raises(BadSettings, match="fewer --num_shards"):
        checks.length(["x" * 100_000, "y"])


@pytest.mark.parametrize(
    ("source", "setup", "flags", "message"),
    [
        ("", None, "--runtime-version 1.8", "written for TensorFlow 1.8"),
        ("", None, "--python-version 2.7", "Python version 2.7"),
        ("print 'hello'", None, "", "task.py, line 1, is not Python 3"),
        ("import tensorflow as tf\ntf.contrib.learn", None, "", "line 2, uses tensorflow.contrib"),
        ("", "packages=[]", "", "trainer.task is not in your package"),
        ("", "packages=['trainer'], install_requires=['tensorflow<2.16']", "", "would replace"),
        ("", "packages=['trainer'], install_requires=['tensorflow_cpu']", "", "would replace"),
        ("", "packages=oops", "", "does not build"),
    ],
)
def test_a_package_that_cannot_run_is_refused(tmp_path, source, setup, flags, message):
    write_package(tmp_path, source)
    if setup:
        (tmp_path / "setup.py").write_text(
            f"import setuptools; setuptools.setup(name='t', {setup})"
        )
    with pytest.raises(BadSettings, match=message):
        dry_run(*OWN, *flags.split())


@pytest.mark.parametrize(
    ("requirement", "message"),
    [
        ("tensorflow>=2\ntensorflow-hub\nnumpy>=1.20\nprotobuf\nkeras>=3", None),
        ("tensorflow-gpu", "requires tensorflow-gpu"),
        ("protobuf<=3.20", "replace the image's protobuf 6"),
        ("NumPy<1.24", "replace the image's numpy 2"),
        ("keras==2.11", "replace the image's keras 3"),
        ("pandas>=0.23.*", r"'pandas>=0\.23\.\*', which today's pip refuses"),
    ],
)
def test_an_sdist_is_looked_into(tmp_path, requirement, message):
    write_package(tmp_path / "t-1", "import tensorflow.compat.v1 as tf\ntf.Session, tf.app.run")
    (tmp_path / "t-1/t.egg-info").mkdir()
    (tmp_path / "t-1/t.egg-info/requires.txt").write_text(f"{requirement}\n\n[cpu]\ntensorflow-cpu")
    with tarfile.open("t-1.tar.gz", "w:gz") as sdist:
        sdist.add("t-1")
    flags = ["--packages", "t-1.tar.gz", *OWN[2:], "--staging-bucket", "gs://staging"]
    if message:
        with pytest.raises(BadSettings, match=message):
            dry_run(*flags)
    else:
        package = dry_run(*flags)[0]["jobSpec"]["workerPoolSpecs"][0]["containerSpec"]["command"][
            -2
        ]
        assert package.startswith("--package=gs://staging/my_job/")


@pytest.mark.skipif(not shutil.which("gcloud"), reason="gcloud is not installed")
def test_gcloud_sends_the_same_job(google, tmp_path):
    google.jobs.has_quota = False
    job, _ = dry_run("--worker-count", "2", config=LEGACY_FILE)
    (tmp_path / "spec.yaml").write_text(yaml.safe_dump(job["jobSpec"]))
    offline = {
        "CLOUDSDK_AUTH_DISABLE_CREDENTIALS": "true",
        "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
        "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
        "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
        "CLOUDSDK_SURVEY_DISABLE_PROMPTS": "true",
    }
    flags = ["--config=spec.yaml", "--display-name=my_job", "--labels=team=vision", *WHERE[:4]]
    create = ["gcloud", "ai", "custom-jobs", "create", *flags, "--quiet"]
    subprocess.run(create, env=os.environ | offline, check=True)
    [sent] = google.jobs.all.values()
    ours = parsed(aiplatform_v1.CustomJob, job)
    assert {key: sent[key] for key in ours} == ours


def test_the_manual_lists_every_substitution_and_its_example_is_valid():
    manual = (Path(__file__).parents[3] / "docs/ml-engine.md").read_text()
    for name, machine in hardware.LEGACY_MACHINES.items():
        assert f"| `{name}` | {machine} |" in manual
    job, _ = dry_run(config=manual.split("```yaml")[1].split("```")[0])
    assert job["maxTrialCount"] == 12
