import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["NO_GCE_CHECK"] = "true"  # Google's libraries must not probe the metadata host.
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

pytest_plugins = ["tests.fakes.fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("SHARDMILL_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip(f"the public test data is not in {folder}; set SHARDMILL_TEST_DATA")
    return folder
