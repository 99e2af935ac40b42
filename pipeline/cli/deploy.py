"""`shardmill deploy`."""

from typing import Any

import click

from pipeline.cli.cloud_flags import location_flags

REPLICAS = click.IntRange(min=1)


@click.command()
@click.option("--model", metavar="JOB/model", required=True, help="The exported model.")
@click.option("--endpoint", metavar="NAME", required=True, help="Created if there is none.")
@location_flags
@click.option("--machine-type", metavar="TYPE", help="[default: n1-standard-4, or the GPU's own]")
@click.option("--accelerator", metavar="GPU[:N]", help="Such as l4 or t4:2.")
@click.option("--min-replicas", type=REPLICAS, default=1, show_default=True)
@click.option("--max-replicas", type=REPLICAS, help="[default: --min-replicas]")
@click.option("--image", metavar="URI", help="[default: the one from `shardmill build-images`]")
@click.option("--service-account", metavar="EMAIL", help="The account that the server runs as.")
@click.option("--staging-bucket", metavar="gs://B", help="Where a local --model is uploaded to.")
def command(model: str, **options: Any) -> None:
    """Put a model on a Vertex AI endpoint, in place of the one that it serves."""
    from pipeline.cloud.deploy import deploy
    from pipeline.cloud.deploy_settings import DeploySettings

    click.echo(deploy(model, DeploySettings(**options)))
