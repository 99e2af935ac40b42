"""What each machine of a Vertex AI job runs: it does for the trainer what ML Engine did."""

import argparse
import json
import os
import posixpath
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from pipeline.cloud.container import severity
from pipeline.cloud.training import processes
from pipeline.cloud.training.install import install
from pipeline.dataset import job, json_file, storage
from pipeline.errors import Failure


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--package", action="append", default=[], help="Installed first.")
    parser.add_argument("--trial", action="store_true", help="Use a subfolder of the job's.")
    parser.add_argument("--report", metavar="TAG=FIGURE", help="A figure from metrics.json.")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="The module and its flags.")
    return parser.parse_args()


def _tf_config() -> dict[str, Any]:
    """Vertex AI may call the chief `master`, which TensorFlow refuses."""
    config = json.loads(os.environ.get("TF_CONFIG", "{}"))
    if "master" in config.get("cluster", {}):
        config["cluster"]["chief"] = config["cluster"].pop("master")
    if config.get("task", {}).get("type") == "master":
        config["task"]["type"] = "chief"
    return config


def _trial_id() -> str:
    # A trial's AIP_MODEL_DIR is <job folder>/<trial id>/model/.
    return os.environ.get("CLOUD_ML_TRIAL_ID") or Path(os.environ["AIP_MODEL_DIR"]).parent.name


def _report(job_dir: str, tag: str, figure: str) -> None:
    """In the file that Vertex AI watches, as cloudml-hypertune writes it."""
    metrics = json_file.read(storage.join(job_dir, job.METRICS_FILE), job.Metrics)
    if metrics is None or (value := getattr(metrics.eval, figure)) is None:
        raise Failure(f"The trial has no {figure} to report. The dataset needs an eval split.")
    line = {"timestamp": time.time(), "trial": _trial_id(), tag: str(value)}
    line["global_step"] = str(metrics.best_epoch)
    path = os.environ.get("CLOUD_ML_HP_METRIC_FILE", "/tmp/hypertune/output.metrics")
    storage.write(path, json.dumps(line).encode() + b"\n")


def _clear_up_after(trainer: subprocess.Popen[str]) -> None:
    """A process that the trainer leaves behind would hold its output open for ever."""
    trainer.wait()
    processes.stop([trainer], grace_seconds=0)


def _forward_signals(trainer: subprocess.Popen[str]) -> threading.Event:
    """The event is set once the machine has been told to stop."""
    was_stopped = threading.Event()

    def stop(*_: object) -> None:
        was_stopped.set()
        trainer.terminate()

    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
    return was_stopped


def run(options: argparse.Namespace, scratch: str) -> int:
    module, *args = options.command
    if options.trial and args[:1] == ["--job-dir"]:
        args[1] = posixpath.join(args[1], _trial_id())
    path = [install(options.package, scratch)] if options.package else []
    config = _tf_config()
    env = {"TF_CONFIG": json.dumps(config)} if config else {}
    trainer = processes.start(
        module, args, path, env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    )
    was_stopped = _forward_signals(trainer)
    threading.Thread(target=_clear_up_after, args=[trainer]).start()
    for entry in severity.structured(trainer.stdout or []):
        print(entry, flush=True)
    if status := trainer.wait():
        # Once the chief has succeeded, Vertex AI stops the workers that are still closing down.
        level = "INFO" if was_stopped.is_set() else "ERROR"
        print(severity.entry(level, f"The trainer {processes.describe_exit(status)}."))
        return status if status > 0 else 128 - status  # Vertex AI retries by these numbers.
    if options.report and config.get("task", {}).get("type", "chief") == "chief":
        _report(args[1], *options.report.rsplit("=", 1))
    return 0


def main() -> None:
    try:
        with tempfile.TemporaryDirectory() as scratch:
            sys.exit(run(_parse(), scratch))
    except (Failure, OSError) as error:
        print(severity.entry("ERROR", str(error)))
        sys.exit(1)


if __name__ == "__main__":
    main()
