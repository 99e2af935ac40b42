"""Creates, finds, follows and cancels jobs on Vertex AI, by the names that users give them."""

import hashlib
import json
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any

from pipeline.cloud import services
from pipeline.cloud.location import Location
from pipeline.cloud.services import REPEATABLE
from pipeline.cloud.training import checks
from pipeline.cloud.training.logs import Tail
from pipeline.cloud.training.request import Kind, Request
from pipeline.dataset import storage
from pipeline.errors import Failure

REQUEST_LABEL = "shardmill-request"
"""Holds a hash of the request, by which a second attempt knows the job of the first."""

_METHODS: dict[Kind, str] = {
    "customJob": "custom_job",
    "hyperparameterTuningJob": "hyperparameter_tuning_job",
}


@dataclass(frozen=True)
class Job:
    kind: Kind
    fields: dict[str, Any]
    """As the API's JSON has them, with enum names."""

    @classmethod
    def of(cls, kind: Kind, message: Any) -> "Job":
        text = type(message).to_json(
            message, use_integers_for_enums=False, always_print_fields_with_no_presence=False
        )
        return cls(kind, json.loads(text))

    @property
    def resource(self) -> str:
        return self.fields["name"]

    @property
    def id(self) -> str:
        return self.resource.rpartition("/")[2]

    @property
    def name(self) -> str:
        return self.fields["displayName"]

    @property
    def created(self) -> datetime:
        return datetime.fromisoformat(self.fields.get("createTime", "1970-01-01T00:00:00Z"))

    @property
    def state(self) -> str:
        return self.fields.get("state", "QUEUED").removeprefix("JOB_STATE_")

    @property
    def has_ended(self) -> bool:
        return self.state in ("SUCCEEDED", "FAILED", "CANCELLED", "EXPIRED", "PARTIALLY_SUCCEEDED")

    @property
    def output(self) -> str:
        spec = self.fields.get("jobSpec") or self.fields.get("trialJobSpec", {})
        return spec.get("baseOutputDirectory", {}).get("outputUriPrefix", "")


class Jobs:
    def __init__(self, location: Location) -> None:
        self.location = location
        with services.explained("aiplatform", location):
            self._client = services.vertex("Job", location)

    def _call(self, method: str, kind: Kind, **arguments: Any) -> Any:
        return getattr(self._client, method.format(_METHODS[kind]))(**arguments)

    def _named(self, name: str) -> list[Job]:
        """The newest first."""
        query = services.named(name, self.location)
        with services.explained("aiplatform", self.location):
            found = [
                Job.of(kind, message)
                for kind in _METHODS
                for message in self._call("list_{}s", kind, request=query, **REPEATABLE)
                if message.display_name == name
            ]
        return sorted(found, key=lambda job: job.created, reverse=True)

    def find(self, name: str) -> Job:
        checks.name(name)
        if found := self._named(name):
            return found[0]
        raise Failure(
            f"There is no job named {name} in project {self.location.project}, region "
            f"{self.location.region}. Check the name, --project and --region."
        )

    def create(self, request: Request) -> Job:
        """Or returns the job that this very request has already started, unless that failed."""
        from google.cloud import aiplatform_v1

        name, kind = request.job["displayName"], request.kind
        mark = hashlib.sha256(json.dumps(request.job, sort_keys=True).encode()).hexdigest()[:32]
        earlier = self._named(name)
        for job in earlier[:1]:
            is_same = job.fields.get("labels", {}).get(REQUEST_LABEL) == mark
            is_done = job.state == "SUCCEEDED" and request.has_results_in(job.output)
            if is_same and (is_done or not job.has_ended):
                print(
                    f"Job {name} was already submitted, and is {job.state}: {self.link(job)}\n"
                    "To run it a second time, give it another name.",
                    file=sys.stderr,
                )
                return job
            if not job.has_ended:
                raise Failure(
                    f"A different job named {name} is still {job.state}. Choose another name, or "
                    f"stop it with: shardmill train cancel {name}"
                )
        if request.is_built_in and kind == "hyperparameterTuningJob":
            checks.no_earlier_trials(Job(kind, request.job).output)
        for path, content in request.packages.items():
            storage.write(path, content)
        message_type = getattr(aiplatform_v1, kind[0].upper() + kind[1:])
        message = message_type.from_json(json.dumps(request.job))
        message.labels[REQUEST_LABEL] = mark
        body = {"parent": self.location.parent, _METHODS[kind]: message}
        known = {job.resource for job in earlier}
        with services.explained("aiplatform", self.location):
            job = services.create_once(
                lambda: Job.of(kind, self._call("create_{}", kind, request=body, timeout=120)),
                lambda: next((new for new in self._named(name) if new.resource not in known), None),
            )
        print(f"Job {name} submitted: {self.link(job)}", file=sys.stderr)
        return job

    def reload(self, job: Job) -> Job:
        with services.explained("aiplatform", self.location):
            return Job.of(job.kind, self._call("get_{}", job.kind, name=job.resource, **REPEATABLE))

    def cancel(self, job: Job) -> None:
        with services.explained("aiplatform", self.location):
            self._call("cancel_{}", job.kind, name=job.resource, **REPEATABLE)

    def link(self, job: Job) -> str:
        return (
            f"https://console.cloud.google.com/ai/platform/locations/{self.location.region}"
            f"/training/{job.id}?project={self.location.project}"
        )

    def wait(self, job: Job, *, show_logs: bool = False) -> None:
        """Returns if the job succeeds. States go to stderr, and logs to stdout."""
        tail = Tail(self.location, job.id, job.created) if show_logs else None
        state = None
        for _ in services.polls():
            had_ended, job = job.has_ended, self.reload(job)
            if job.state != state:
                state = job.state
                print(f"Job {job.name} is {state}.", file=sys.stderr)
            is_quiet = not tail or (not tail.print_new() and had_ended)  # Logs trail the state.
            if job.has_ended and is_quiet:
                break
        # Vertex AI fills in the reason for a failure up to a minute after the state.
        for _ in islice(services.polls(), services.POLLS_IN_A_MINUTE):
            if job.state != "FAILED" or "error" in job.fields:
                break
            job = self.reload(job)
        if job.state != "SUCCEEDED":
            raise Failure(self.explain(job, tail.errors if tail else []))

    def explain(self, job: Job, logged: Iterable[str] = ()) -> str:
        """Why the job did not succeed, and what to do."""
        reason = job.fields.get("error", {}).get("message", "")
        fixes = (
            services.resource_fix(f"{text} {job.output}", self.location)
            for text in (reason, *logged)
        )
        fix = next(filter(None, fixes), f"Its logs: shardmill train stream-logs {job.name}")
        return f"Job {job.name} ended as {job.state}. {reason}\n{fix}"
