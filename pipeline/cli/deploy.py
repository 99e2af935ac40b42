"""`shardmill deploy`."""

from typing import Any

import click

from pipeline import config
from pipeline.cli import flags
from pipeline.cloud.deploy_settings import DeploySettings


@click.command()
@click.option("--model", metavar="JOB/model", required=True, help="The exported model.")
@flags.options(DeploySettings)
def command(model: str, **given: Any) -> None:
    """Put a model on a Vertex AI endpoint, in place of the one that it serves."""
    from pipeline.cloud.deploy import deploy

    click.echo(deploy(model, config.validate(DeploySettings, flags.given(given))))
