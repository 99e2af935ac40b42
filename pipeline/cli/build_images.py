"""`shardmill build-images`."""

import json

import click

from pipeline.cli import flags
from pipeline.cloud.location_settings import LocationSettings


@click.command()
@flags.options(LocationSettings)
@click.option("--staging-bucket", metavar="gs://B", required=True, help="For the source archive.")
@click.option("--dry-run", is_flag=True, help="Print the request, and contact nothing.")
def command(project: str | None, region: str | None, staging_bucket: str, dry_run: bool) -> None:
    """Build the worker, trainer and serving images with Cloud Build.

    They are tagged with this version, where `train submit`, `deploy` and `schedule` look for them.
    """
    from pipeline.cloud import cloud_build
    from pipeline.cloud.location import Location

    location = Location.choose(project, region)
    if dry_run:
        source = cloud_build.source_path(staging_bucket, cloud_build.context())
        click.echo(json.dumps(cloud_build.request(location, source), indent=2))
    else:
        click.echo("\n".join(cloud_build.build(location, staging_bucket)))
