"""`shardmill schedule`."""

import json
from typing import Any

import click

from pipeline import config
from pipeline.cli import flags
from pipeline.cloud.schedule_settings import ScheduleSettings
from pipeline.dataset import storage


@click.command()
@click.option("--config", "config_path", metavar="FILE", required=True, help="The refresh's YAML.")
@flags.options(ScheduleSettings)
def command(config_path: str, **given: Any) -> None:
    """Run a refresh on a timetable, on Vertex AI Pipelines or Kubeflow.

    Run it again to change the timetable, or after changing a local config.
    """
    from pipeline.cloud import kubeflow, schedules
    from pipeline.cloud.location import Location, name_for
    from pipeline.refresh import schedule
    from pipeline.refresh.config import load

    settings = config.validate(ScheduleSettings, flags.given(given))
    refresh, where = load(config_path), config.read(config_path)
    for section in filter(None, (refresh.vertex, settings)):
        where |= section.model_dump(exclude_none=True)
    location = Location.choose(where.get("project"), where.get("region"))
    name = settings.name or name_for("refresh", refresh.settings.output)
    if settings.delete:
        schedules.delete(name, location)
        return

    schedule.check(refresh, location, dry_run=settings.dry_run)
    steps = schedule.steps(refresh, settings, location)
    folder = storage.join(refresh.work_dir, "schedule")
    shared = schedule.share(config_path, folder, dry_run=settings.dry_run)
    if settings.save:
        compiled = kubeflow.compile_yaml(name, steps, shared, location, for_cluster=True)
        storage.write(storage.absolute(settings.save), compiled.encode())
        click.echo(f"Saved {settings.save}.", err=True)
    if settings.cron:
        compiled = kubeflow.compile_yaml(name, steps, shared, location, for_cluster=False)
        fields = schedules.describe(name, settings, compiled, folder, location)
        if settings.dry_run:
            click.echo(json.dumps(fields, indent=2))
        else:
            click.echo(schedules.apply(fields, location))
