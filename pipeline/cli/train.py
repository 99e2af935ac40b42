"""`shardmill train`: ML Engine's command line, here or on Vertex AI."""

import difflib
import json
import re
from subprocess import PIPE
from typing import TYPE_CHECKING, Any

import click

from pipeline import config
from pipeline.cli import flags
from pipeline.cloud.location_settings import LocationSettings
from pipeline.cloud.training.vertex_settings import VertexSettings

if TYPE_CHECKING:
    from pipeline.cloud.training.jobs import Job, Jobs
    from pipeline.cloud.training.program import Program

COUNT = click.IntRange(min=0)
_UNMARKED = "trainer arguments that do not follow --"


class _Verbs(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0].startswith("-") and args[0] not in ctx.help_option_names:
            args = ["local", *args]
        return super().parse_args(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.format_commands(ctx, formatter)
        local.format_options(ctx, formatter)


class _WithTrainerFlags(click.Command):
    """Flags that are not ours go to the trainer, unless they look like a slip for one of ours."""

    ignore_unknown_options = True

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        for param in self.params:  # Help spells them as gcloud does.
            param.opts = [flag.replace("_", "-") for flag in param.opts]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Ours, and then those that the built-in trainer lists when asked."""
        from pipeline.cloud.training import processes
        from pipeline.cloud.training.program import BUILT_IN_MODULE

        super().format_options(ctx, formatter)
        asking = processes.start(BUILT_IN_MODULE, ["--help"], [], {}, stdout=PIPE, text=True)
        listed = asking.communicate()[0].partition("Options:")[2]
        formatter.write(f"\nThe built-in trainer's flags:{listed}")

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        num_marked = len(args) - args.index("--") - 1 if "--" in args else 0
        rest = super().parse_args(ctx, args)
        ctx.meta[_UNMARKED] = unmarked = ctx.params["args"][: len(ctx.params["args"]) - num_marked]
        ours = [flag for param in self.params for flag in param.opts]
        for word in (word for word in unmarked if word.startswith("--")):
            flag = word.partition("=")[0].replace("_", "-")
            if near := difflib.get_close_matches(flag, ours, n=1, cutoff=0.88):
                message = f"Did you mean {near[0]}? If {word} is for your trainer, put it after --."
                raise click.UsageError(message, ctx)
        return rest


def _split_commas(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> list[str]:
    return [part.strip() for value in values for part in value.split(",") if part.strip()]


_PROGRAM_FLAGS = (
    click.option("--data", metavar="DIR", help="The dataset."),
    click.option("--data-version", metavar="ID", help="An earlier version of the dataset."),
    click.option("--job-dir", metavar="DIR", help="For the model, checkpoints, logs and metrics."),
    click.option("--package-path", metavar="DIR", help="Your own trainer's package."),
    click.option("--module-name", metavar="NAME", help="Its module to run, such as trainer.task."),
    click.option(
        "--packages",
        metavar="FILE,...",
        multiple=True,
        callback=_split_commas,
        help="Wheels or sdists to install first.",
    ),
    click.argument("args", nargs=-1, type=click.UNPROCESSED, metavar="[-- TRAINER_FLAGS]"),
)


def program_flags(command: Any) -> Any:
    for option in reversed(_PROGRAM_FLAGS):
        command = option(command)
    return command


def _pop_program(options: dict[str, Any]) -> "Program":
    from pipeline.cloud.training.program import Program

    names = options.keys() & Program.__dataclass_fields__.keys()
    return Program(**{name: options.pop(name) for name in names})


def _write_report(job_dir: str | None) -> None:
    """If the built-in trainer has finished there."""
    from pipeline.dataset import job, storage

    if job_dir and job.is_finished(storage.absolute(job_dir)):
        from pipeline.report import job_page

        click.echo(f"report: {job_page.write(storage.absolute(job_dir))}")


@click.group(cls=_Verbs)
def command() -> None:
    """Train a model, here or on Vertex AI. With no verb, it is `local`."""


@command.command(cls=_WithTrainerFlags)
@program_flags
@click.option("--distributed", is_flag=True, help="Run a cluster of processes on loopback.")
@click.option("--worker-count", type=COUNT, help="Workers beside the chief.  [default: 2]")
@click.option("--parameter-server-count", type=COUNT, default=0, help="For your own trainer.")
@click.option("--evaluator-count", type=COUNT, default=0, help="For your own trainer.")
@click.option("--start-port", type=click.IntRange(1, 65000), help="[default: any free ports]")
def local(distributed: bool, start_port: int | None, **options: Any) -> None:
    """Train on this machine.

    In your own trainer's flags, {train_files}, {eval_files}, {test_files} and {compression} are
    filled in from --data.
    """
    from pipeline.cloud.training.local import train

    replicas = {
        "worker": options["worker_count"],
        "ps": options["parameter_server_count"],
        "evaluator": options["evaluator_count"],
    }
    if not distributed and any(replicas.values()):
        raise click.UsageError("Workers, parameter servers and evaluators need --distributed.")
    if distributed and replicas["worker"] is None:
        replicas["worker"] = 2
    program = _pop_program(options)
    train(program, replicas, start_port=start_port)
    _write_report(program.job_dir)


@command.command(
    cls=_WithTrainerFlags,
    # gcloud's --master-machine-type and --master-accelerator are ours without their first word.
    context_settings={
        "token_normalize_func": lambda flag: re.sub("^master-(?!image)", "", flag.replace("_", "-"))
    },
)
@click.argument("name")
@program_flags
@flags.options(VertexSettings)
@click.option("--stream-logs/--async", help="Follow the job, and exit with its result.")
# ML Engine's samples for TensorFlow 2 pass this, and TF_CONFIG always says `chief`.
@click.option("--use-chief-in-tf-config", type=bool, hidden=True, expose_value=False)
@click.option("--dry-run", is_flag=True, help="Print the request, and contact nothing.")
def submit(name: str, stream_logs: bool, dry_run: bool, **options: Any) -> None:
    """Train on Vertex AI.

    Submitting the same job again attaches to it, unless it has failed or was cancelled.
    """
    from pipeline.cloud.training import history
    from pipeline.cloud.training.jobs import Jobs
    from pipeline.cloud.training.submit import prepare

    program = _pop_program(options)
    settings = config.validate(VertexSettings, flags.given(options))
    unmarked = click.get_current_context().meta[_UNMARKED]
    if unmarked and (settings.master_image_uri or not program.is_built_in):
        # The built-in trainer's flags are checked before paying, which a user's own cannot be.
        raise click.UsageError(
            f"{unmarked[0]} is not a flag of submit. Put your trainer's after --."
        )
    request = prepare(name, program, settings, dry_run=dry_run)
    request.print_notes()
    if dry_run:
        click.echo(json.dumps(request.as_json(), indent=2))
        return
    jobs = Jobs(request.location)
    job = jobs.create(request)
    history.remember(name, request.location)
    click.echo(job.resource)
    if stream_logs:
        jobs.wait(job, show_logs=True)
        _write_report(job.output)


def _find(name: str, project: str | None, region: str | None) -> tuple["Jobs", "Job"]:
    from pipeline.cloud.training import history
    from pipeline.cloud.training.jobs import Jobs

    jobs = Jobs(history.locate(name, project, region))
    return jobs, jobs.find(name)


@command.command()
@click.argument("name")
@flags.options(LocationSettings)
def describe(**options: Any) -> None:
    """Print a job's settings and state as JSON."""
    jobs, job = _find(**options)
    click.echo(json.dumps(job.fields, indent=2))
    click.echo(jobs.explain(job) if job.state == "FAILED" else jobs.link(job), err=True)


@command.command("stream-logs")
@click.argument("name")
@flags.options(LocationSettings)
def stream_logs(**options: Any) -> None:
    """Print a job's logs until it ends, and exit with its result."""
    jobs, job = _find(**options)
    jobs.wait(job, show_logs=True)
    _write_report(job.output)


@command.command()
@click.argument("name")
@flags.options(LocationSettings)
def cancel(**options: Any) -> None:
    """Stop a job. Submitting it again resumes from its last checkpoint."""
    jobs, job = _find(**options)
    if job.has_ended:
        click.echo(f"Job {job.name} has already ended as {job.state}.")
    else:
        jobs.cancel(job)
        click.echo(f"Job {job.name} is being cancelled.")
