import bz2
import gzip
import random
import shlex

import pytest

from pipeline.stages import estimate as estimating
from pipeline.stages import sampling
from pipeline.stages.estimate import estimate
from pipeline.stages.run import prepare
from pipeline.stages.settings import Settings
from tests.commands import shardmill
from tests.datasets import convert, lines, write


def estimate_of(path, **settings):
    job = prepare(Settings(input=[str(path)], output=f"{path}.out", **settings))
    return estimate(job.plan, job.new_files)


@pytest.fixture(scope="module")
def text():
    """Its second half is unlike its first, which a look at the head alone would miss."""
    rng = random.Random(0)
    rows = (
        {
            "id": n,
            "kind": "late" if n > 30_000 else "early",
            "x": rng.randbytes(30 + 40 * (n > 30_000)).hex(),
        }
        for n in range(60_000)
    )
    return lines(rows)


@pytest.fixture(autouse=True)
def short_probes(monkeypatch):
    monkeypatch.setattr(sampling, "_PROBE_SECONDS", 0)


@pytest.mark.parametrize("name", ["dump.json", "dump.bz2"])
def test_a_sample_from_all_through_one_file(text, tmp_path, name):
    path = write(tmp_path / name, bz2.compress(text, 1) if name.endswith("bz2") else text)
    found, real = estimate_of(path, label="kind"), convert(path, tmp_path / "real")
    assert found.sampled < 20_000
    assert found.counts.written == pytest.approx(60_000, rel=0.1)
    assert found.classes == pytest.approx({"early": 30_000, "late": 30_000}, rel=0.15)
    size = sum((real.root / shard).stat().st_size for shard in real.shard_paths())
    assert found.num_bytes == pytest.approx(size, rel=0.1)
    assert {name: feature.type for name, feature in found.features.items()} == real.types
    assert (found.failure, found.unsplittable) == (None, {})


def test_one_large_gzip_file_is_said_to_need_one_worker(text, tmp_path, monkeypatch):
    monkeypatch.setattr(estimating, "_SLOW_FILE_SECONDS", 0)
    path = write(tmp_path / "dump.gz", gzip.compress(text, 1))
    assert list(estimate_of(path).unsplittable) == [str(path)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"label": "knid"}, "Did you mean 'kind'"), ({"feature": ["x:int"]}, "x is not an int")],
)
def test_a_sample_shows_a_run_that_is_bound_to_fail(text, tmp_path, settings, message):
    assert message in str(estimate_of(write(tmp_path / "dump.json", text), **settings).failure)


def test_a_small_input_is_checked_as_a_run_would(tmp_path):
    path = write(tmp_path / "dump.json", [{"id": n, "y": f"class {n}"} for n in range(100)])
    assert "--max_classes" in str(estimate_of(path, label="y").failure)


def test_a_dry_run_of_photos_writes_nothing(public_data, tmp_path):
    flags = ["--input", public_data / "flowers", "--output", tmp_path / "out", "--dry-run"]
    printed = shardmill("preprocess", *flags).stdout
    assert all(word in printed for word in ("600", "image/encoded", "sunflowers", "CPU time"))
    assert not (tmp_path / "out").exists()


def test_the_flags_that_a_dry_run_offers_can_be_pasted(public_data, tmp_path):
    dump = public_data / "wikidata" / "20151109-1000-entities.json.bz2"
    printed = shardmill("preprocess", "--input", dump, "--dry_run").stdout
    offered = [
        shlex.split(line)[1] for line in printed.splitlines() if line.startswith("  --feature")
    ]
    assert {"id", "labels.en.value=labels.en.value"} <= set(offered)
    assert len(convert(dump, tmp_path, feature=offered).types) == len(offered) == 40
