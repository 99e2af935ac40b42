"""Fixtures that point this process, and those that it starts, at the loopback services."""

import uuid

import pytest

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
