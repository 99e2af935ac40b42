import pytest

from pipeline.dataset import storage
from pipeline.errors import BadSettings


@pytest.mark.parametrize("path", ["s3://b/x", "gs:/b/x", "GS://b/x", "file:///x", "git+ssh://h/x"])
def test_another_storage_is_not_taken_for_a_local_folder(path):
    with pytest.raises(BadSettings, match="is neither local nor gs://"):
        storage.absolute(path)


@pytest.mark.parametrize("name", ["12:30/out", "logs/s3:/b"])
def test_a_local_name_may_hold_a_colon(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert storage.absolute(name) == f"{tmp_path}/{name}"
