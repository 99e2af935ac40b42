"""Gives each line of a trainer's output its severity. Cloud Logging calls all of stderr ERROR."""

import json
import re
from collections.abc import Iterable, Iterator

_LEVELS = {
    "D": "DEBUG",
    "I": "INFO",
    "W": "WARNING",
    "E": "ERROR",
    "F": "CRITICAL",
    "C": "CRITICAL",
}
_MARKS = (
    re.compile(r"([IWEF])\d{4} \d\d:"),  # absl
    re.compile(r"[-\d]+ [\d:.]+: ([IWEF]) "),  # TensorFlow's C++
    re.compile(r"(?:\S+ ){0,5}?\W?(DEBUG|INFO|WARNING|WARN|ERROR|FATAL|CRITICAL)\b"),  # logging
    re.compile(r"(?:\S+:\d+: )?\w*(Warning|Error): "),  # `warnings`, and our own messages
)


def entry(severity: str, message: str) -> str:
    return json.dumps({"severity": severity, "message": message})


def _is_entry(line: str) -> bool:
    try:
        return line.startswith("{") and "severity" in json.loads(line)
    except ValueError:
        return False


def structured(lines: Iterable[str]) -> Iterator[str]:
    """One JSON log entry for each line that says something."""
    in_traceback = False
    for line in filter(None, map(str.rstrip, lines)):
        if line.startswith("Traceback (most recent call last)"):
            in_traceback = True
            yield entry("ERROR", line)
        elif in_traceback:
            in_traceback = line.startswith(" ")  # The exception's own line is the last.
            yield entry("ERROR", line)
        elif _is_entry(line):
            yield line
        else:
            mark = next(filter(None, (pattern.match(line) for pattern in _MARKS)), None)
            yield entry(_LEVELS[mark[1][0]] if mark else "INFO", line)
