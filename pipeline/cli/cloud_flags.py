"""Flags that the commands for Google Cloud share."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import click

Decorator = Callable[[Any], Any]


def flags(*options: Decorator) -> Decorator:
    """One decorator that applies them all, in the order in which --help lists them."""
    return lambda command: reduce(lambda done, option: option(done), reversed(options), command)


location_flags = flags(
    click.option("--project", metavar="ID", help="[default: gcloud's core/project]"),
    click.option("--region", metavar="NAME", help="[default: gcloud's ai/region]"),
)
