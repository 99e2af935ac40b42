"""The names that users give to splits."""

import re

from pipeline.errors import BadSettings

USUAL = {
    "train": "train",
    "training": "train",
    "eval": "eval",
    "val": "eval",
    "valid": "eval",
    "validation": "eval",
    "test": "test",
    "testing": "test",
}


def canonical(name: str) -> str:
    """Our spelling of a split's name, which becomes part of its shards' file names."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        raise BadSettings(
            f"{name!r} cannot name a split, since it goes into file names. "
            "Use up to 64 letters, digits, '_' and '-'."
        )
    return USUAL.get(name.lower(), name)
