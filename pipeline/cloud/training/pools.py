"""From a scale tier, a job file and flags to the machines of each role."""

from typing import NamedTuple

from pipeline.cloud import hardware
from pipeline.cloud.hardware import Machine
from pipeline.cloud.training.legacy_config import Replica, TrainingInput
from pipeline.cloud.training.vertex_settings import VertexSettings
from pipeline.errors import BadSettings

ROLES = ("master", "worker", "parameter server", "evaluator")
"""Vertex AI tells a pool's role from its position."""

TIERS: dict[str, list[tuple[str, int]]] = {
    "BASIC": [("standard", 1)],
    "BASIC_GPU": [("standard_gpu", 1)],
    "STANDARD_1": [("complex_model_s", 1), ("complex_model_s", 4), ("standard", 3)],
    "PREMIUM_1": [("complex_model_m", 1), ("complex_model_m", 19), ("large_model", 11)],
    "CUSTOM": [],
}
"""The machine and the count of each role."""


class Pool(NamedTuple):
    machine: Machine
    replicas: int
    config: Replica


def _tier(name: str | None) -> str:
    tier = (name or "CUSTOM").upper().replace("-", "_")
    if "TPU" in tier:
        raise BadSettings(f"Scale tier {name} cannot be used. {hardware.NO_TPU}")
    if tier not in TIERS:
        raise BadSettings(f"{name!r} is not a scale tier. They are {', '.join(TIERS)}.")
    return tier


def choose(
    settings: VertexSettings, file: TrainingInput, *, all_reduce: bool, notes: list[str]
) -> dict[str, Pool]:
    """The roles in use. Each substitution is added to `notes`."""
    tier = _tier(settings.scale_tier or file.scale_tier)
    if settings.scale_tier and tier != "CUSTOM" and file.master_type:
        notes.append(f"--scale-tier {tier} replaces the machines in {settings.config}.")
        file = TrainingInput()
    from_tier = dict(zip(ROLES, TIERS[tier], strict=False))
    from_file = [
        (file.master_type, 1, file.master_config),
        (file.worker_type, file.worker_count, file.worker_config),
        (file.parameter_server_type, file.parameter_server_count, file.parameter_server_config),
        (file.evaluator_type, file.evaluator_count, file.evaluator_config),
    ]
    from_flags = [
        (settings.machine_type, None, settings.accelerator),
        (settings.worker_machine_type, settings.worker_count, settings.worker_accelerator),
        (settings.parameter_server_machine_type, settings.parameter_server_count, None),
        (None, None, None),
    ]
    pools: dict[str, Pool] = {}
    for role, (name, count, config), flags in zip(ROLES, from_file, from_flags, strict=True):
        flag_name, flag_count, accelerator = flags
        tier_name, tier_count = from_tier.get(role, (None, 0))
        count = next(n for n in (flag_count, count, tier_count) if n is not None)
        if not count:
            if flag_name or accelerator:
                raise BadSettings(f"There is no {role} to give that machine to. Add a count.")
            continue
        if all_reduce and role in ROLES[2:]:
            notes.append(f"Dropping {count} {role}(s): the built-in trainer all-reduces.")
            continue
        gpus = hardware.parse_accelerator(accelerator) if accelerator else None
        if not gpus and (given := config.accelerator_config) and given.count:
            gpus = hardware.gpus(given.type, given.count)
        if accelerator and name in hardware.LEGACY_MACHINES:
            name = None  # Such a name stands for GPUs too, which the flag has replaced.
        name = flag_name or name or (None if gpus else tier_name)
        if role == "worker" and not (name or gpus):
            name, gpus = pools["master"].machine
        machine = hardware.choose(name, gpus)
        asked = Machine(name or "any machine", gpus)
        if machine != asked and (name or gpus):
            source = f"{tier}'s {role}" if name and name == tier_name else f"The {role}"
            notes.append(f"{source}: {asked} becomes {machine}.")
        pools[role] = Pool(machine, count, config)
    if tier == "BASIC_GPU" and not pools["master"].machine.gpus:
        raise BadSettings(
            f"BASIC_GPU asks for a GPU, and {pools['master'].machine} has none. "
            "Add --accelerator, or leave the machine type out."
        )
    if all_reduce and "worker" in pools:
        _match_master_to_workers(pools, notes)
    return pools


def _match_master_to_workers(pools: dict[str, Pool], notes: list[str]) -> None:
    master, worker = pools["master"].machine, pools["worker"].machine
    if (master.gpus and master.gpus.number) == (worker.gpus and worker.gpus.number):
        return
    reason = "the built-in trainer needs the same number of GPUs on every machine"
    if not worker.gpus:
        raise BadSettings(
            f"The master is {master} and the workers are {worker}, but {reason}. "
            "Give the workers GPUs, or pass --worker-count 0."
        )
    notes.append(f"The master: {master} becomes {worker}, as {reason}.")
    pools["master"] = pools["master"]._replace(machine=worker)
