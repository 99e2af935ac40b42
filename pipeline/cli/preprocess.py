"""shardmill preprocess"""

import time
from typing import Any

import click

from pipeline.cli import flags
from pipeline.stages import beam_flags
from pipeline.stages.settings import Settings, parse


@click.command("preprocess", context_settings={"ignore_unknown_options": True})
@flags.options(Settings)
@click.option(
    "--config", "config_path", metavar="FILE", help="YAML with these flags' names as keys."
)
@click.argument("beam_args", nargs=-1, type=click.UNPROCESSED, metavar="[BEAM FLAGS]")
def command(config_path: str | None, beam_args: tuple[str, ...], **given: Any) -> None:
    """Turn JSON or images into sharded TFRecords.

    Other flags go to Beam, such as --runner DataflowRunner with --project, --region and
    --temp_location. Without a runner, the job uses all of this machine's cores.
    """
    started = time.monotonic()
    from pipeline.cli import summary
    from pipeline.stages.run import prepare, preprocess

    beam_flags.check(beam_args, Settings.model_fields)  # A typo explains a flag that is missing.
    configured: dict[str, Any] = {}
    if config_path:
        from pipeline.refresh import config

        configured, _sections = config.read(config_path)
    settings, configured_beam_args = parse(configured | flags.given(given))
    all_beam_args = [*configured_beam_args, *beam_args]
    if settings.dry_run:
        from pipeline.cli import dry_run

        beam_flags.check(all_beam_args)
        dry_run.show(prepare(settings))
        return
    outcome = preprocess(settings, all_beam_args, as_command=True)
    click.echo(summary.of_outcome(outcome, time.monotonic() - started))
