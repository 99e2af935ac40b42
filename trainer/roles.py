"""This process's place among the machines of a job, from TF_CONFIG."""

import os
from typing import NamedTuple

import msgspec

from pipeline.errors import BadSettings


class Role(NamedTuple):
    addresses: tuple[str, ...] = ()
    """Of every process that trains, the chief first."""
    rank: int = 0

    @property
    def is_chief(self) -> bool:
        return self.rank == 0

    @property
    def part(self) -> tuple[int, int]:
        """Which of how many equal parts of a split this process reads."""
        return self.rank, max(1, len(self.addresses))


class _Task(msgspec.Struct):
    type: str = "chief"
    index: int = 0


class _Config(msgspec.Struct):
    cluster: dict[str, list[str]] = {}
    task: _Task = msgspec.field(default_factory=_Task)


def from_environment() -> Role | None:
    """None for a parameter server or an evaluator. `master` is ML Engine's name for the chief."""
    text = os.environ.get("TF_CONFIG") or "{}"
    try:
        config = msgspec.json.decode(text, type=_Config)
    except msgspec.DecodeError as error:
        raise BadSettings(f"TF_CONFIG is not valid ({error}): {text}") from None
    if config.task.type in ("ps", "evaluator"):
        return None
    tasks = {
        (kind, index): address
        for kind in ("chief", "master", "worker")
        for index, address in enumerate(config.cluster.get(kind, []))
    }
    if not tasks:
        return Role()
    if (config.task.type, config.task.index) not in tasks:
        raise BadSettings(f"The task of TF_CONFIG is not in its cluster: {text}")
    return Role(tuple(tasks.values()), list(tasks).index((config.task.type, config.task.index)))
