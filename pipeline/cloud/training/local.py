"""Trains on this machine: one process, or a cluster of them on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack
from typing import IO, Any

from pipeline.cloud.training import processes
from pipeline.cloud.training.install import install
from pipeline.cloud.training.program import Program
from pipeline.errors import BadSettings, Failure

SETTLE_SECONDS = 5
"""For the others to end once one has. They have no checkpoint to save without it."""


def _tf_configs(replicas: Mapping[str, int], start_port: int | None) -> dict[str, dict[str, str]]:
    """Each task's name and environment, the chief first."""
    tasks = [("chief", 0), *((role, i) for role, count in replicas.items() for i in range(count))]
    if len(tasks) == 1:
        return {"trainer": {}}
    cluster: dict[str, list[str]] = {}
    with ExitStack() as held:  # Until all are chosen, so that no port is chosen twice.
        for offset, (role, _) in enumerate(task for task in tasks if task[0] != "evaluator"):
            address = ("127.0.0.1", start_port + offset if start_port else 0)
            port = held.enter_context(socket.create_server(address)).getsockname()[1]
            cluster.setdefault(role, []).append(f"127.0.0.1:{port}")
    return {
        f"trainer's {role} {index}": {
            "TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": role, "index": index}})
        }
        for role, index in tasks
    }


def _import_path(program: Program, scratch: str) -> list[str]:
    if program.is_built_in:
        return []
    installed = [install(program.packages, scratch)] if program.packages else []
    if not (package := program.package):
        return installed or [os.getcwd()]
    if not installed:
        files = [file.relative_to(package.parent).as_posix() for file in package.rglob("*.py")]
        program.check_module_among(files)
    return [str(package.parent), *installed]


def train(
    program: Program,
    replicas: Mapping[str, int] | None = None,
    *,
    start_port: int | None = None,
    stdout: IO[Any] | None = None,
) -> None:
    """Returns when the chief has succeeded. `replicas` counts the others, by TF_CONFIG role."""
    program.check()
    replicas = {role: count for role, count in (replicas or {}).items() if count}
    if program.is_built_in and replicas.keys() - {"worker"}:
        print("The built-in trainer all-reduces, so only its workers are started.", file=sys.stderr)
        replicas = {"worker": replicas.get("worker", 0)}
    arguments = program.arguments(program.dataset())
    tasks: dict[str, subprocess.Popen[bytes]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        path = _import_path(program, scratch)
        usual = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        grace = processes.GRACE_SECONDS
        try:
            for name, env in _tf_configs(replicas, start_port).items():
                tasks[name] = processes.start(program.module, arguments, path, env, stdout=stdout)
            failed = _watch(tasks)
            grace = SETTLE_SECONDS
        finally:
            processes.stop(list(tasks.values()), grace)
            signal.signal(signal.SIGTERM, usual)
    if failed:
        status = tasks[failed].returncode
        kind = BadSettings if status == BadSettings.exit_status else Failure
        raise kind(f"The {failed} {processes.describe_exit(status)}. Its own messages are above.")


def _watch(tasks: dict[str, subprocess.Popen[bytes]]) -> str | None:
    """The first task to fail; None if the chief succeeds before any does."""
    chief, *others = tasks.values()
    while chief.poll() != 0:
        for name, task in tasks.items():
            if task.poll():
                return name
        time.sleep(0.05)
    processes.wait(others, SETTLE_SECONDS)
    return None
