"""Vertex AI's training jobs and their logs. Each replica's command really runs."""

import itertools
import json
import re
import subprocess
import threading
import time
from datetime import datetime

from google.cloud.aiplatform_v1 import CustomJob, HyperparameterTuningJob

from tests.fakes.loopback import (
    LOCATION,
    Refusal,
    free_ports,
    named,
    now,
    parsed,
    route,
    start_container,
)

KINDS = "customJobs|hyperparameterTuningJobs"
ROLES = ["master", "worker", "ps", "evaluator"]


class Jobs:
    def __init__(self, folder):
        self.folder = folder
        self.all = {}
        self.entries = []
        self.has_quota = True
        """Without it, jobs stay queued."""
        self._processes = {}
        self._ids = itertools.count(1)

    def close(self):
        for process in itertools.chain(*self._processes.values()):
            process.kill()

    @route("POST", rf"/v1/({LOCATION})/({KINDS})")
    def create(self, request, parent, kind):
        job = parsed(CustomJob if kind == "customJobs" else HyperparameterTuningJob, request.json)
        name = f"{parent}/{kind}/{next(self._ids)}"
        job |= {"name": name, "state": "JOB_STATE_QUEUED", "createTime": now()}
        self.all[name], self._processes[name] = job, []
        reply = dict(job)
        if self.has_quota:
            threading.Thread(target=self._run, args=[job], daemon=True).start()
        return reply

    @route("GET", rf"/v1/({LOCATION})/({KINDS})")
    def list(self, request, parent, kind):
        here = [job for key, job in self.all.items() if key.startswith(f"{parent}/{kind}/")]
        return {kind: named(here, request)}

    @route("GET", rf"/v1/({LOCATION}/(?:{KINDS})/\d+)")
    def get(self, request, name):
        return self.all[name]

    @route("POST", rf"/v1/({LOCATION}/(?:{KINDS})/\d+):cancel")
    def cancel(self, request, name):
        job = self.all[name]
        if job["state"] not in ("JOB_STATE_QUEUED", "JOB_STATE_RUNNING"):
            raise Refusal(400, "The job has ended.")
        is_queued = job["state"] == "JOB_STATE_QUEUED"
        job["state"] = "JOB_STATE_CANCELLED" if is_queued else "JOB_STATE_CANCELLING"
        for process in self._processes[name]:
            process.terminate()
        return {}

    @route("POST", "/v2/entries:list")
    def list_entries(self, request):
        pattern = r'resource.type="ml_job" AND resource.labels.job_id="(\d+)" AND timestamp>="(.*)"'
        job_id, since = re.fullmatch(pattern, request.json["filter"]).groups()
        entries = [
            entry
            for entry in self.entries
            if entry["resource"]["labels"]["job_id"] == job_id
            and datetime.fromisoformat(entry["timestamp"]) >= datetime.fromisoformat(since)
        ]
        entries.sort(key=lambda entry: entry["timestamp"])
        start = int(request.json.get("pageToken", 0))
        more = {"nextPageToken": str(start + 5)} if start + 5 < len(entries) else {}
        return {"entries": entries[start : start + 5], **more}

    def _run(self, job):
        job["state"] = "JOB_STATE_RUNNING"
        error = self._tune(job) if "studySpec" in job else self._run_pools(job, job["jobSpec"])
        if job["state"] == "JOB_STATE_CANCELLING":
            job["state"] = "JOB_STATE_CANCELLED"
        elif error:
            job |= {"error": {"code": 3, "message": error}, "state": "JOB_STATE_FAILED"}
        else:
            job["state"] = "JOB_STATE_SUCCEEDED"

    def _tune(self, job):
        metric, job["trials"] = job["studySpec"]["metrics"][0]["metricId"], []
        for number in range(1, job["maxTrialCount"] + 1):
            flags = []
            for parameter in job["studySpec"]["parameters"]:
                [space] = [value for key, value in parameter.items() if key.endswith("ValueSpec")]
                values = space.get("values") or [space["minValue"], space["maxValue"]]
                flags.append(f"--{parameter['parameterId']}={values[(number - 1) % len(values)]}")
            report = self.folder / f"{job['displayName']}-{number}.metrics"
            variables = {"CLOUD_ML_HP_METRIC_FILE": str(report), "CLOUD_ML_TRIAL_ID": str(number)}
            if error := self._run_pools(job, job["trialJobSpec"], flags, variables):
                return error
            value = float(json.loads(report.read_text().splitlines()[-1])[metric])
            final = {"metrics": [{"metricId": metric, "value": value}]}
            job["trials"].append({"id": str(number), "finalMeasurement": final})
        return None

    def _run_pools(self, job, spec, flags=(), variables=()):
        """The job's error, if it has one."""
        job_id, variables = job["name"].rpartition("/")[2], dict(variables)
        variables |= {"CLOUD_ML_JOB_ID": job_id, "CLOUD_ML_PROJECT_ID": "123456"}
        trial = variables.get("CLOUD_ML_TRIAL_ID", "")
        if base := spec.get("baseOutputDirectory", {}).get("outputUriPrefix"):
            folders = {"MODEL": "model", "CHECKPOINT": "checkpoints", "TENSORBOARD_LOG": "logs"}
            base = f"{base}/{trial}".rstrip("/")
            variables |= {f"AIP_{key}_DIR": f"{base}/{name}/" for key, name in folders.items()}
        tasks = [
            (position, index, pool["containerSpec"])
            for position, pool in enumerate(spec["workerPoolSpecs"])
            for index in range(int(pool.get("replicaCount", 0)))
        ]
        cluster, running, readers = {}, {}, []
        for (position, _, _), port in zip(tasks, free_ports(len(tasks)), strict=True):
            cluster.setdefault(ROLES[position], []).append(f"127.0.0.1:{port}")
        cluster.pop("evaluator", None)
        for position, index, container in tasks:
            own = {variable["name"]: variable["value"] for variable in container.get("env", [])}
            if len(tasks) > 1:
                task = {"type": ROLES[position], "index": index}
                config = {"cluster": cluster, "task": task, "environment": "cloud"}
                own["TF_CONFIG"] = json.dumps(config)
            name = f"workerpool{position}-{index}"
            command = [*container["command"], *container.get("args", []), *flags]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            folder = self.folder / job_id / f"{name}-{trial}"
            running[name] = process = start_container(command, folder, variables | own, **pipes)
            self._processes[job["name"]].append(process)
            for stream, severity in (process.stdout, "INFO"), (process.stderr, "ERROR"):
                readers.append(
                    threading.Thread(target=self._log, args=[job_id, name, stream, severity])
                )
                readers[-1].start()
        try:
            while running["workerpool0-0"].poll() != 0:
                for name, process in running.items():
                    if status := process.poll():
                        return f"The replica {name} exited with a non-zero status of {status}."
                time.sleep(0.05)
            return None
        finally:
            for process in running.values():
                process.terminate()
            for reader in readers:
                reader.join()

    def _log(self, job_id, task, stream, severity):
        for line in stream:
            entry = {"severity": severity, "textPayload": line}
            if line.startswith('{"severity"'):
                payload = json.loads(line)
                entry = {"severity": payload.pop("severity"), "jsonPayload": payload}
            entry["resource"] = {"type": "ml_job", "labels": {"job_id": job_id, "task_name": task}}
            entry |= {"logName": f"projects/p/logs/{task}", "timestamp": now()}
            self.entries.append(entry | {"insertId": str(next(self._ids))})
