"""The `shardmill` command."""

import atexit
import gc
import importlib
import io
import logging
import os
import sys

import click

from pipeline import __version__
from pipeline.exit_status import exit_on_failure
from pipeline.stages.local import host

COMMANDS = (
    "preprocess",
    "train",
    "inspect",
    "verify",
    "versions",
    "predict",
    "serve",
    "deploy",
    "refresh",
    "schedule",
    "build-images",
)
_RUNS_NO_GRAPH = {"-h", "--help", "--dry_run", "--dry-run"}


class _Commands(click.Group):
    """Each command is the `command` of the module that has its name, imported when it is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            return None
        return importlib.import_module(f"pipeline.cli.{name.replace('-', '_')}").command


@click.group(
    cls=_Commands,
    context_settings={
        "help_option_names": ["-h", "--help"],
        "max_content_width": 100,
        "token_normalize_func": lambda flag: flag.replace("_", "-"),
    },
)
@click.version_option(__version__)
def shardmill() -> None:
    """Raw images or JSON dumps to sharded TFRecords to a trained model."""


def main() -> None:
    # In the processes that we start, the user's own pipeline.py or trainer/ must not hide ours.
    os.environ["PYTHONSAFEPATH"] = "1"
    # Our own warnings reach the user. Other libraries' logs are noise: errors come as exceptions.
    logging.getLogger().addHandler(logging.NullHandler())
    logging.getLogger("pipeline").addHandler(logging.StreamHandler())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Beam's import makes a million objects that last. Scanning them took a third of the start-up.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    with exit_on_failure():
        if sys.argv[1:2] == ["preprocess"] and _RUNS_NO_GRAPH.isdisjoint(sys.argv):
            host.start_early(sys.argv)
        shardmill(prog_name="shardmill")
