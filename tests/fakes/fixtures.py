"""Fixtures that point this process, and those that it starts, at the loopback services."""

import os
import uuid
from contextlib import closing

import pytest

from tests.fakes.loopback import JsonApis
from tests.fakes.storage import BUCKET, StorageEmulator


@pytest.fixture(scope="session")
def storage_server(tmp_path_factory):
    """One for the whole session, as a process keeps its first storage client."""
    with (
        StorageEmulator(tmp_path_factory.mktemp("buckets")) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in server.environment.items():
            patch.setenv(name, value)
        yield server


@pytest.fixture
def emulator(storage_server):
    storage_server.reset()
    yield storage_server
    storage_server.reset()


@pytest.fixture
def bucket(emulator):
    """An empty gs:// folder."""
    return f"gs://{BUCKET}/{uuid.uuid4().hex[:8]}"


@pytest.fixture
def no_gcloud_settings(tmp_path, monkeypatch):
    """Hides the developer's own project, region and job history."""
    for name in os.environ:
        if name.startswith(("CLOUDSDK_", "GOOGLE_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path / "gcloud"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
def google(emulator, no_gcloud_settings, tmp_path_factory, monkeypatch):
    """Vertex AI, Cloud Logging, Dataflow and Cloud Build, which run what they are given."""
    # Imported here because Google's schemas take a second, which other tests are spared.
    from tests.fakes.cloud_build import CloudBuild
    from tests.fakes.dataflow import Dataflow
    from tests.fakes.vertex_endpoints import Endpoints
    from tests.fakes.vertex_jobs import Jobs
    from tests.fakes.vertex_schedules import Schedules

    machines = tmp_path_factory.mktemp("machines")
    with (
        closing(Jobs(machines / "jobs")) as jobs,
        closing(Endpoints(machines / "endpoints", emulator)) as endpoints,
        closing(Dataflow(machines / "dataflow", emulator)) as dataflow,
        JsonApis(
            jobs=jobs,
            endpoints=endpoints,
            dataflow=dataflow,
            schedules=Schedules(machines / "schedules"),
            builds=CloudBuild(),
        ) as server,
    ):
        for api in ("AIPLATFORM", "CLOUDBUILD", "DATAFLOW", "LOGGING"):
            monkeypatch.setenv(f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{api}", server.url + "/")
        yield server
