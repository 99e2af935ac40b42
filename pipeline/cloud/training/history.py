"""Remembers where each job was submitted, since ML Engine's verbs needed no region."""

import json
import os
from contextlib import suppress
from pathlib import Path

from pipeline.cloud.location import Location
from pipeline.cloud.training import checks
from pipeline.dataset import storage


def _path(name: str) -> str:
    checks.name(name)
    state = Path(os.environ.get("XDG_STATE_HOME", "~/.local/state")).expanduser()
    return str(state / "shardmill" / "jobs" / f"{name}.json")


def remember(name: str, location: Location) -> None:
    with suppress(OSError):  # The job is running; a read-only home must not make it seem failed.
        storage.write(_path(name), json.dumps([location.project, location.region]).encode())


def locate(name: str, project: str | None, region: str | None) -> Location:
    with suppress(FileNotFoundError):
        last_project, last_region = json.loads(storage.read(_path(name)))
        if project in (None, last_project):
            project, region = last_project, region or last_region
    return Location.choose(project, region)
