"""Checks a cron expression here, where the message can say which field is wrong."""

import re

from pipeline.errors import BadSettings

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_FIELDS = (
    ("minute", range(60), ""),
    ("hour", range(24), ""),
    ("day of the month", range(1, 32), ""),
    ("month", range(1, 13), _MONTHS),
    ("day of the week", range(8), "sun mon tue wed thu fri sat"),
)


def checked(expression: str) -> str:
    """The expression with single spaces. It may begin with TZ=Area/City."""
    words = expression.split()
    fields = words[1:] if words and re.fullmatch(r"(CRON_)?TZ=[-+/\w]+", words[0]) else words
    if len(fields) != len(_FIELDS):
        raise BadSettings(
            f"--cron {expression!r} does not have five fields: minute, hour, day, month, weekday. "
            "'0 3 * * *', in quotes, is every night at 03:00 UTC."
        )
    for field, (meaning, numbers, names) in zip(fields, _FIELDS, strict=True):
        for part in field.lower().split(","):
            found = re.fullmatch(r"(?:\*|(\w+)(?:-(\w+))?)(?:/0*[1-9]\d*)?", part, re.ASCII)
            if not found or not all(
                int(end) in numbers if end.isdigit() else end in names.split()
                for end in filter(None, found.groups())
            ):
                raise BadSettings(
                    f"--cron {expression!r}: {field!r} is not a valid {meaning}, which runs from "
                    f"{numbers[0]} to {numbers[-1]}."
                )
    return " ".join(words)
