import errno
import shutil

import pytest

from pipeline.dataset import manifest, tfrecord, versions
from pipeline.errors import BadSettings, Conflict, Failure, FileFault
from pipeline.stages import publish, run
from tests.cloud.samples import write_dataset
from tests.commands import shardmill
from tests.datasets import Dataset, convert, write


def add_day(folder, number, count=20):
    write(folder / f"{number}.jsonl", [{"id": f"{number}-{n}"} for n in range(count)])


@pytest.fixture
def folders(tmp_path):
    add_day(tmp_path / "in", 0, 200)
    return tmp_path / "in", tmp_path / "out"


def test_list_roll_back_and_prune(folders):
    logs, out = folders
    made = []
    for number in (1, 2, 3):
        add_day(logs, number)
        made.append(convert(logs, out))
    first, second, third = made
    assert len(first.rows()) == 220, "a reader of an old version keeps all of it"
    listed = shardmill("versions", "list", out).stdout.splitlines()
    assert [line[:16] for line in listed] == [
        f"  {first.version}",
        f"  {second.version}",
        f"* {third.version}",
    ]

    shardmill("versions", "rollback", out)
    assert Dataset(out).manifest == second.manifest
    shardmill("versions", "rollback", out, third.version)
    assert "no version 'v9'" in shardmill("versions", "rollback", out, "v9", status=1).stderr

    theirs = [
        write(out / "versions" / name, "mine") for name in (f"{first.version}/notes.txt", "x/y")
    ]
    shardmill("versions", "prune", out, "--keep", 1)
    assert versions.published(str(out)) == [third.version]
    assert len(third.rows()) == 260
    assert all(path.read_text() == "mine" for path in theirs)
    assert not (out / "versions" / first.version / "report.html").exists()

    add_day(logs, 4, 5)
    assert set(third.shard_paths()) < set(convert(logs, out).shard_paths())
    convert(logs, out, rebuild=True)
    assert manifest.load(str(out)).parent == versions.published(str(out))[-2]
    versions.prune(str(out), keep=1)
    assert not (out / "versions" / third.version).exists()


def test_a_dataset_can_be_moved_and_refreshed(folders, tmp_path):
    logs, out = folders
    first = convert(logs, out)
    shutil.move(out, moved := tmp_path / "moved")
    add_day(logs, 1)
    second = convert(logs, moved)
    assert set(first.shard_paths()) < set(second.shard_paths())
    assert len(second.rows()) == 220


@pytest.mark.parametrize(
    "step", [(run, "stage"), (publish, "_write_rejects"), (versions, "make_current")]
)
def test_of_two_runs_at_once_one_wins_and_the_other_says_so(folders, monkeypatch, step):
    seed = int(step[0] is publish)  # With the same seed, the two runs even share file names.
    logs, out = folders
    original = getattr(*step)

    def overtaken(*args):
        monkeypatch.undo()
        shardmill("preprocess", "--input", logs, "--output", out, "--seed", seed)
        return original(*args)

    monkeypatch.setattr(*step, overtaken)
    with pytest.raises(Conflict, match="Another run"):
        convert(logs, out)
    winner = Dataset(out)
    assert (winner.manifest["splitting"]["seed"], len(winner.rows())) == (seed, 200)
    assert [path.name for path in (out / "versions").iterdir()] == [winner.version]
    assert not (out / versions.SCRATCH).exists()


def test_a_loser_that_appends_cannot_overwrite_a_winner_that_does_not(folders, monkeypatch):
    logs, out = folders
    convert(logs, out)
    add_day(logs, 1)
    stage = run.stage

    def overtaken(job):
        monkeypatch.undo()
        convert(logs, out, max_reject_rate=0)
        return stage(job)

    monkeypatch.setattr(run, "stage", overtaken)
    with pytest.raises(Conflict):
        convert(logs, out)
    assert len(Dataset(out).rows()) == 220


def test_a_full_disk_leaves_the_current_version(folders, monkeypatch):
    logs, out = folders
    first = convert(logs, out)
    add_day(logs, 1)

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tfrecord, "frame", full)
    with pytest.raises((Failure, OSError), match="No space left"):
        convert(logs, out)
    assert Dataset(out).manifest == first.manifest
    assert len(first.rows()) == 200


def test_an_input_that_vanishes_leaves_the_current_version(folders, monkeypatch):
    logs, out = folders
    first, stage = convert(logs, out), run.stage
    add_day(logs, 1)
    monkeypatch.setattr(run, "stage", lambda job: (stage(job), (logs / "1.jsonl").unlink())[0])
    with pytest.raises(FileFault, match=r"1\.jsonl has gone"):
        convert(logs, out)
    assert Dataset(out).manifest == first.manifest


def test_another_tools_manifest_is_left_alone(folders):
    logs, out = folders
    theirs = write(out / "manifest.json", '{"name": "web app"}')
    with pytest.raises(Failure, match="not a shardmill manifest"):
        convert(logs, out, rebuild=True)
    assert theirs.read_text() == '{"name": "web app"}'


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    write(tmp_path / "manifest.json", '{"format_version": 99}')
    with pytest.raises(Failure, match="Upgrade"):
        manifest.load(str(tmp_path))


def test_a_version_may_be_named_by_its_number(tmp_path):
    first, tenth = "v0001-bbbbbbbb", "v0010-cccccccc"
    write(tmp_path / "versions/v0001-aaaaaaaa/report.html", "left by a run that failed")
    for version in first, tenth:
        root = write_dataset(str(tmp_path), version=version)
    assert {manifest.load(root, name).version for name in ("v0001", "v1", "1", first)} == {first}
    assert manifest.load(root, "10").version == tenth
    assert versions.roll_back(root, "v0001").version == manifest.load(root).version == first
    with pytest.raises(Failure, match="no version 'v0'"):
        manifest.load(root, "v0")


@pytest.mark.parametrize("read", [manifest.load, versions.current])
def test_a_versions_folder_is_not_taken_for_a_dataset(tmp_path, read):
    write_dataset(str(tmp_path))
    with pytest.raises(BadSettings, match=f"Give {tmp_path}, .* --version v1 "):
        read(f"{tmp_path}/versions/v1")
