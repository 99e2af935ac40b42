"""`shardmill serve`: a model behind HTTP, here or in Vertex AI's container."""

import os
import socket

import click

from pipeline.errors import Failure


@click.command()
@click.option("--model", required=True, envvar="AIP_STORAGE_URI", help="JOB/model of a job.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8080,
    show_default=True,
    envvar="AIP_HTTP_PORT",
    help="0 takes a free one.",
)
@click.option("--host", help="[default: 127.0.0.1; on Vertex AI, every interface]")
def command(model: str, port: int, host: str | None) -> None:
    """Answers POST /predict with {"instances": [...]}, and GET /health."""
    from pipeline.dataset import storage
    from pipeline.model import card, server

    host = host or ("0.0.0.0" if "AIP_HTTP_PORT" in os.environ else "127.0.0.1")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise Failure(
            f"Cannot listen on {host} port {port}: {error.strerror}. Give another --port or --host."
        ) from None
    address = f"http://{host}:{listener.getsockname()[1]}"
    folder = storage.absolute(model)
    described = card.load(folder)
    click.echo(f"Listening on {address}; the model is loading.", err=True)
    routes = (
        {"/health", os.environ.get("AIP_HEALTH_ROUTE") or "/health"},
        {"/predict", os.environ.get("AIP_PREDICT_ROUTE") or "/predict"},
    )
    server.serve(folder, described, listener, routes, lambda: click.echo("Ready.", err=True))
