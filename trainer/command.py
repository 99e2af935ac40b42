"""What the trainer's commands share."""

import logging
import sys

import click

from pipeline.errors import Failure

SETTINGS = {
    "help_option_names": ["-h", "--help"],
    "max_content_width": 100,
    "show_default": True,
    "token_normalize_func": lambda flag: flag.replace("-", "_"),
}


def run(command: click.Command) -> None:
    log = logging.getLogger("trainer")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        command()
    except (Failure, OSError) as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(error.exit_status if isinstance(error, Failure) else 1)
