"""Dataflow. A job runs from what was staged, in a new environment that cannot see the checkout."""

import importlib.metadata
import os
import signal
import subprocess
import threading
import venv
import zipfile
from contextlib import suppress
from pathlib import Path

from google.cloud.dataflow_v1beta3 import Job
from packaging.requirements import Requirement

from tests.fakes.loopback import LOCATION, now, parsed, route


def link_pinned(requirements, site_packages):
    """Stands in for pip: links each pinned distribution, and no other, from this environment."""
    for requirement in map(Requirement, requirements.splitlines()):
        if requirement.marker and not requirement.marker.evaluate():
            continue
        installed = importlib.metadata.distribution(requirement.name)
        assert str(requirement.specifier) == f"=={installed.version}"
        record = installed.read_text("RECORD").splitlines()
        for top in {line.split(",")[0].split("/")[0] for line in record} - {"..", "__pycache__"}:
            with suppress(FileExistsError):
                (site_packages / top).symlink_to(installed.locate_file(top))


def new_environment(folder):
    """Its Python and its empty site-packages."""
    venv.create(folder, symlinks=True)
    return folder / "bin" / "python", next(folder.glob("lib/*/site-packages"))


def _kill_workers(runner):
    with suppress(ProcessLookupError):
        os.killpg(runner.pid, signal.SIGKILL)


class Dataflow:
    def __init__(self, folder, emulator):
        self.folder, self.emulator = folder, emulator
        self.all = {}
        self.errors = {}
        self.outcome = None
        """A state to give new jobs instead of running them."""
        self._processes = []

    def close(self):
        for process in self._processes:
            _kill_workers(process)

    def staged(self, job):
        """The job's files, by name."""
        [pool] = job["environment"]["workerPools"]
        options = job["environment"]["sdkPipelineOptions"]["options"]
        folder = self.emulator.local(options["pipelineUrl"]).parent
        names = [package["name"] for package in pool.get("packages", [])]
        return {name: folder / name for name in [*names, "pipeline.pb"]}

    @route("POST", rf"/v1b3/{LOCATION}/jobs")
    def create(self, request):
        job = parsed(Job, request.json)
        for other in self.all.values():
            if (other["name"], other["currentState"]) == (job["name"], "JOB_STATE_RUNNING"):
                return other
        job["id"] = f"job-{len(self.all)}"
        job["currentState"] = f"JOB_STATE_{self.outcome or 'RUNNING'}"
        self.all[job["id"]] = job
        if not self.outcome:
            threading.Thread(target=self._run, args=[job], daemon=True).start()
        return job

    @route("GET", rf"/v1b3/{LOCATION}/jobs/([^/]+)")
    def get(self, request, job_id):
        return self.all[job_id]

    @route("GET", rf"/v1b3/{LOCATION}/jobs/([^/]+)/messages")
    def messages(self, request, job_id):
        texts = self.errors.get(job_id, [])
        common = {"time": now(), "messageImportance": "JOB_MESSAGE_ERROR"}
        return {"jobMessages": [{"messageText": text, **common} for text in texts]}

    def _run(self, job):
        try:
            error = self._execute(self.staged(job), self.folder / job["id"])
        except Exception as fault:
            error = f"The workers did not start: {fault!r}"
        if error:
            self.errors[job["id"]] = [
                error,
                "Workflow failed. Causes: a work item was attempted 4 times.",
            ]
        job["currentState"] = "JOB_STATE_FAILED" if error else "JOB_STATE_DONE"

    def _execute(self, staged, folder):
        python, site_packages = new_environment(folder / "environment")
        link_pinned(staged["requirements.txt"].read_text(), site_packages)
        for name in staged["extra_packages.txt"].read_text().split():
            zipfile.ZipFile(staged[name]).extractall(site_packages)
        script = Path(__file__).with_name("dataflow_job.py").read_text()
        variables = {"NO_GCE_CHECK": "true", "HOME": str(folder), **self.emulator.environment}
        log = folder / "log"
        with log.open("w") as stdout:
            process = subprocess.Popen(
                [python, "-c", script, staged["pipeline.pb"]],
                cwd=folder,
                env={"PATH": os.defpath, **variables},
                stdout=stdout,
                start_new_session=True,
            )
        self._processes.append(process)
        status = process.wait()
        _kill_workers(process)
        return (log.read_text() or f"exit {status}") if status else None
