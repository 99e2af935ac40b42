"""What the trainer's commands share."""

import logging

import click

from pipeline.exit_status import exit_on_failure

SETTINGS = {
    "help_option_names": ["-h", "--help"],
    "max_content_width": 100,
    "show_default": True,
    "token_normalize_func": lambda flag: flag.replace("-", "_"),
}


def run(command: click.Command, name: str) -> None:
    """`name` is for messages. It must run this command even beside a user's own trainer/."""
    log = logging.getLogger("trainer")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    with exit_on_failure():
        command(prog_name=name)
