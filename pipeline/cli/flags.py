"""Flags and config keys, made from the fields of a pydantic model."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click
from pydantic import BaseModel

F = TypeVar("F", bound=Callable[..., Any])


def options(model: type[BaseModel]) -> Callable[[F], F]:
    """An option for each field. One that is not given has no value, so a config can set it."""

    def decorate(command: F) -> F:
        for name, field in reversed(model.model_fields.items()):
            default = field.default if not field.is_required() else None
            if isinstance(default, dict):
                default = ",".join(f"{key}={value}" for key, value in default.items())
            shown = default not in (None, []) and not isinstance(default, bool)
            is_repeatable = field.annotation == list[str]
            command = click.option(
                f"--{name}",
                is_flag=field.annotation is bool,
                default=None,
                multiple=is_repeatable,
                metavar=field.title,
                help=f"{field.description}"
                + (" Repeatable." if is_repeatable else "")
                + (f"  [default: {default}]" if shown else ""),
            )(command)
        return command

    return decorate


def given(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in flags.items()
        if value not in (None, ())
    }
