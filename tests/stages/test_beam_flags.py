import pytest
from click.testing import CliRunner

from pipeline.cli.main import shardmill
from pipeline.errors import BadSettings
from pipeline.stages import beam_flags, settings
from tests import commands
from tests.datasets import write


@pytest.mark.parametrize(
    ("key", "value", "flags"),
    [
        ("use_public_ips", "false", ["--no_use_public_ips"]),
        ("use_public_ips", "True", ["--use_public_ips"]),
        ("no_use_public_ips", "false", ["--use_public_ips"]),
        ("profile_cpu", "false", []),
        ("job_name", "false", ["--job_name=false"]),
        ("experiments", ["a", "true"], ["--experiments=a", "--experiments=true"]),
    ],
)
def test_true_and_false_in_a_config_reach_beam(key, value, flags):
    assert beam_flags.from_config({key: value}, ()) == flags


def test_only_a_dry_run_needs_no_output_however_it_is_spelled():
    assert settings.parse({"input": "a", "dry_run": "yes"})[0].dry_run
    with pytest.raises(BadSettings, match="--output is required"):
        settings.parse({"input": "a", "dry_run": "no"})


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("enable_streaming_engine", "false", "cannot turn it off"),
        ("use_public_ips", "never", "Write true or false"),
    ],
)
def test_a_switch_that_beam_cannot_be_given_is_refused(key, value, message):
    with pytest.raises(BadSettings, match=message):
        beam_flags.from_config({key: value}, ())


@pytest.mark.parametrize("more", [[], ["--job_name=x"]])
def test_the_usual_flags_mean_the_same_alone_and_among_others(more):
    flags = beam_flags.check(["--runner", "DirectRunner", "--direct-num-workers=12", *more])
    assert (beam_flags.runner_name(flags), flags["direct_num_workers"]) == ("direct", 12)


@pytest.mark.parametrize(
    ("line", "ending"),
    [
        ("preprocess --input a --output b --labels topic", "write --label topic."),
        ("preprocess --config job.yaml", "write --label topic."),
        ("preprocess --input a --output b --lable topic", "Did you mean '--label'?"),
        ("preprocess --imput a --output b", "Did you mean '--input'?"),
        ("preprocess --input a b --output c", "--input B, and quote a glob, as in '*.json'."),
        ("preprocess --input a --output b --runner Nope", "DirectRunner and DataflowRunner."),
        ("predict --model m --input a b", "--input B, and quote a glob, as in '*.json'."),
    ],
)
def test_a_slip_for_a_flag_of_ours_does_not_go_to_beam(line, ending, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.yaml").write_text("input: a\noutput: b\nlabels: topic")
    error = CliRunner().invoke(shardmill, line).exception
    assert isinstance(error, BadSettings)
    assert str(error).endswith(ending)


def test_a_value_that_beam_refuses_is_a_bad_flag(tmp_path):
    source = write(tmp_path / "rows.jsonl", [{"id": 1}])
    flags = "--input", source, "--output", tmp_path / "out", "--type_check_additional=bogus"
    assert "Unrecognized" in commands.shardmill("preprocess", *flags, status=2).stderr


@pytest.mark.parametrize("label", ["team=ml", '{"team": "ml"}'])
def test_a_jobs_labels_reach_beam(label):
    assert beam_flags.check(["--labels", label]) == {"labels": [label]}
