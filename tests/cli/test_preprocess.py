import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from pipeline import config
from pipeline.cli.main import shardmill as group
from pipeline.errors import BadSettings
from pipeline.stages import settings
from tests.commands import SHARDMILL, shardmill
from tests.datasets import Dataset, write

CHECKOUT = Path(__file__).parents[2]
ROWS = [{"id": n, "no": n % 3} for n in range(50)]


def test_the_script_works_from_a_folder_with_the_users_own_pipeline(tmp_path):
    for name in ("pipeline.py", "trainer/__init__.py", "apache_beam.py"):
        write(tmp_path / name, "raise SystemExit('the wrong module')")
    write(tmp_path / "in.jsonl", ROWS)
    write(
        tmp_path / "job.yaml",
        "input: in.jsonl\noutput: wrong\nnum-shards: 2\ndirect_num_workers: 2",
    )
    command = [
        sys.executable,
        CHECKOUT / "run_preprocess.py",
        "--config",
        "job.yaml",
        "--output",
        "out",
    ]
    done = subprocess.run(
        [*command, "--runner", "DirectRunner"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "50 read: 50 written, 0 rejected, 0 filtered" in done.stdout
    assert all(line.startswith(("Reading", "Writing")) for line in done.stderr.splitlines())
    assert len(Dataset(tmp_path / "out").shard_paths("train")) == 2


def test_a_workers_failure_is_one_clear_message(tmp_path):
    dump = write(tmp_path / "in.json", '[{"id": 1}, {"id"')
    flags = ["--input", dump, "--output", tmp_path / "out", "--direct-num-workers=2"]
    assert shardmill("preprocess", *flags, status=1).stderr.splitlines()[-1] == (
        f"Error: After record 1, the JSON in {dump} never closes: it was cut short, or lacks a "
        "bracket or a quote."
    )


def test_the_summary_points_out_numbers_stored_as_text_and_classes_left_empty(tmp_path):
    def run(missing, kinds):
        rows = [{"id": n, "mass": n % 50 or missing, "zip": f"{n % 50:05}"} for n in range(200)]
        write(tmp_path / "in.jsonl", [row | {"kind": kinds[row["id"] % 2]} for row in rows])
        flags = f"--input={tmp_path}/in.jsonl", f"--output={tmp_path}/out", "--label=kind"
        said = shardmill("preprocess", *flags, "--transform=none").stdout
        return [line.split(maxsplit=1)[1] for line in said.splitlines() if "  check " in line]

    [mass] = run("NA", "ab")
    assert mass.startswith("mass is stored as text. Its values look like numbers, but for")
    assert "'NA'" in mass
    mass, classes = run(None, "bc")
    assert mass.endswith("with --rebuild.")
    assert "such as 'a'. --rebuild drops them" in classes


def test_a_terminal_gets_a_bar(tmp_path):
    dump, (ours, theirs) = write(tmp_path / "in.jsonl", ROWS), pty.openpty()
    command = [SHARDMILL, "preprocess", "--input", dump, "--output", tmp_path / "out"]
    subprocess.run(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}, check=True)
    assert "━" in os.read(ours, 4096).decode(errors="ignore")


def test_help_loads_nothing_slow():
    code = """if True:
        import sys
        from pipeline.cli.main import shardmill
        shardmill(["--help"], standalone_mode=False)
        print(*sys.modules)"""
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"apache_beam", "tensorflow", "pyarrow", "numpy"} & set(loaded.stdout.split())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            "--num_shard 3",
            "--num_shard is neither our setting nor Beam's. Did you mean '--num_shards'",
        ),
        ("extra.json", "'extra.json' follows no flag"),
        ("--runner Dataflw", "Did you mean 'DataflowRunner'"),
        ("--num_workers many", "invalid int value: 'many'"),
        ("--splits train=0.5,eval=0.1", "add up to 1, not 0.6"),
        ("--splits 80/10/10", "is not like train=0.8"),
        ("--splits ../x=1", "cannot name a split"),
        ("--sample 2", "--sample cannot be '2'"),
        ("--sample nan", "--sample cannot be 'nan'"),
        ("--compression zip", "--compression cannot be 'zip'"),
        ("--feature id:string", "'string' in 'id:string' is not a type"),
        ("--feature id --feature id=no", "two features are named 'id'"),
        ("--feature id=a..b", "not valid JMESPath"),
        ("--label no --drop no", "--drop would leave out 'no'"),
        ("--max_classes 2", "needs a label"),
        ("--config nowhere.yaml", "no such file"),
    ],
)
def test_bad_flags_are_explained(tmp_path, flags, message):
    usual = [
        "preprocess",
        "--output",
        str(tmp_path / "out"),
        f"--input={write(tmp_path / 'in.jsonl', ROWS)}",
    ]
    error = CliRunner().invoke(group, [*usual, *flags.split()]).exception
    assert isinstance(error, BadSettings)
    assert message in str(error)


CONFIG = (
    "input: Zoë.jsonl\noutput: out\nlabel: no\nkey: 007\nwhere:\nsplits: {train: 0.9, val: 0.1}\n"
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_means_what_was_typed(tmp_path, encoding):
    path = write(
        tmp_path / "job.yaml",
        (CONFIG + "no_use_public_ips: true").replace("\n", "\r\n").encode(encoding),
    )
    parsed, beam_args = settings.parse(config.read(str(path)))
    assert (parsed.input, parsed.label, parsed.key, parsed.where) == (
        ["Zoë.jsonl"],
        "no",
        "007",
        None,
    )
    assert (parsed.splits, beam_args) == ({"train": 0.9, "eval": 0.1}, ["--no_use_public_ips"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CONFIG.encode("cp1252"), "Save it as UTF-8"),
        (CONFIG + "input: b.jsonl", "'input' is given twice"),
        (CONFIG + "lable: x", "Did you mean '--label'"),
        (CONFIG + "rebiuld: false", "Did you mean '--rebuild'"),
        ("inptu: a\noutput: b", "Did you mean '--input'"),
        ("feature:\n\t- id", "not valid YAML"),
        ("- input", "must hold keys and values"),
    ],
)
def test_a_bad_config_is_explained(tmp_path, content, message):
    path = write(tmp_path / "job.yaml", content)
    error = CliRunner().invoke(group, ["preprocess", "--config", str(path)]).exception
    assert isinstance(error, BadSettings)
    assert message in str(error)
