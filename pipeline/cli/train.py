"""`shardmill train`: ML Engine's command line, here or on Vertex AI."""

import difflib
from typing import TYPE_CHECKING, Any

import click

from pipeline.cli.cloud_flags import flags

if TYPE_CHECKING:
    from pipeline.cloud.training.program import Program

COUNT = click.IntRange(min=0)


class _Verbs(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0].startswith("-") and args[0] not in ctx.help_option_names:
            args = ["local", *args]
        return super().parse_args(ctx, args)


class _WithTrainerFlags(click.Command):
    """Flags that are not ours go to the trainer, unless they look like a slip for one of ours."""

    ignore_unknown_options = True

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ours = [flag for param in self.params for flag in param.opts if flag.startswith("--")]
        for word in args[: args.index("--") if "--" in args else None]:
            flag = word.partition("=")[0].replace("_", "-")
            near = difflib.get_close_matches(flag, ours, n=1, cutoff=0.88)
            if near and flag.startswith("--") and flag not in ours:
                message = f"Did you mean {near[0]}? If {word} is for your trainer, put it after --."
                raise click.UsageError(message, ctx)
        return super().parse_args(ctx, args)


def _split_commas(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> list[str]:
    return [part.strip() for value in values for part in value.split(",") if part.strip()]


program_flags = flags(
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


def _pop_program(options: dict[str, Any]) -> "Program":
    from pipeline.cloud.training.program import Program

    return Program(**{name: options.pop(name) for name in Program.__dataclass_fields__})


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

    `python -m trainer.task --help` lists the built-in trainer's flags, such as --epochs. In your
    own trainer's flags, {train_files}, {eval_files}, {test_files} and {compression} are filled in
    from --data.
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
    train(_pop_program(options), replicas, start_port=start_port)
