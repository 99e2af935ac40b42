"""The machines and GPUs that Vertex AI offers, and what stands in for those that are gone."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from pipeline.errors import BadSettings, suggest

L4 = "NVIDIA_L4"
V100 = "NVIDIA_TESLA_V100"
RETIRED_GPUS = ("NVIDIA_TESLA_K80", "NVIDIA_TESLA_P100")
NO_TPU = (
    "TPUs need TensorFlow's TPU build, which stops at 2.20, and the fitted transform needs 2.21. "
    "Use GPUs: --scale-tier BASIC_GPU, or --accelerator."
)


class Gpus(NamedTuple):
    type: str
    number: int


class Machine(NamedTuple):
    type: str
    gpus: Gpus | None = None

    def __str__(self) -> str:
        return self.type + (f" with {self.gpus.number} x {self.gpus.type}" if self.gpus else "")

    def spec(self) -> dict[str, Any]:
        if not self.gpus:
            return {"machineType": self.type}
        kind, number = self.gpus
        return {"machineType": self.type, "acceleratorType": kind, "acceleratorCount": number}


def _sizes(families: Iterable[str], *cores: int) -> list[str]:
    return [f"{family}-{number}" for number in cores for family in families]


_N1 = [
    *_sizes(["n1-standard", "n1-highmem"], 4, 8),
    *_sizes(["n1-standard", "n1-highmem", "n1-highcpu"], 16, 32, 64, 96),
    "n1-highmem-2",
]
CPU_MACHINES = [
    *_N1,
    *_sizes(["e2-standard"], 4, 8, 16, 32),
    *_sizes(["e2-highmem"], 2, 4, 8, 16),
    *_sizes(["e2-highcpu"], 16, 32),
    *_sizes(["n2-standard"], 4, 8, 16, 32, 48, 64, 80),
    *_sizes(["n2-highmem"], 2, 4, 8, 16, 32, 48, 64, 80),
    *_sizes(["n2-highcpu"], 16, 32, 48, 64, 80),
    *_sizes(["n4-standard", "n4-highmem", "n4-highcpu"], 2, 4, 8, 16, 32, 48, 64, 80),
    *_sizes(["c2-standard"], 4, 8, 16, 30, 60),
    *_sizes(["m1-ultramem"], 40, 80, 160),
    "m1-megamem-96",
]


def _cores(machine_type: str) -> int:
    return int(machine_type.rpartition("-")[2])


def _memory_gb(machine_type: str) -> float:
    per_core = {"n1-highcpu": 0.9, "n1-standard": 3.75, "n1-highmem": 6.5, "g2-standard": 4}
    return per_core[machine_type.rpartition("-")[0]] * _cores(machine_type)


def _on_n1(gpu: str, most_cores: dict[int, int]) -> list[Machine]:
    """`most_cores` is the largest machine that each number of GPUs may be attached to."""
    return [
        Machine(name, Gpus(gpu, number))
        for number, cores in most_cores.items()
        for name in _N1
        if _cores(name) <= cores
    ]


def _built_in(gpu: str, family: str, *numbers: int) -> list[Machine]:
    return [Machine(f"{family}-{number}g", Gpus(gpu, number)) for number in numbers]


GPU_MACHINES = [
    *(Machine(name, Gpus(L4, 1)) for name in _sizes(["g2-standard"], 8, 4, 12, 16, 32)),
    *(Machine(f"g2-standard-{12 * n}", Gpus(L4, n)) for n in (2, 4, 8)),
    *_on_n1("NVIDIA_TESLA_T4", {1: 16, 2: 32, 4: 96}),
    *_on_n1("NVIDIA_TESLA_P4", {1: 16, 2: 32, 4: 96}),
    *_on_n1(V100, {1: 8, 2: 16, 4: 32, 8: 96}),
    *_built_in("NVIDIA_TESLA_A100", "a2-highgpu", 1, 2, 4, 8),
    *_built_in("NVIDIA_TESLA_A100", "a2-megagpu", 16),
    *_built_in("NVIDIA_A100_80GB", "a2-ultragpu", 1, 2, 4, 8),
    *_built_in("NVIDIA_H100_80GB", "a3-highgpu", 1, 2, 4, 8),
    *_built_in("NVIDIA_H100_MEGA_80GB", "a3-megagpu", 8),
    *_built_in("NVIDIA_H200_141GB", "a3-ultragpu", 8),
    *_built_in("NVIDIA_B200", "a4-highgpu", 8),
    *_built_in("NVIDIA_GB200", "a4x-highgpu", 4),
    *(Machine(f"g4-standard-{48 * n}", Gpus("NVIDIA_RTX_PRO_6000", n)) for n in (1, 2, 4, 8)),
]
"""Every valid pairing. The first that has the GPUs, or the machine type, is the default."""

LEGACY_MACHINES = {
    "standard": Machine("n1-standard-4"),
    "large_model": Machine("n1-highmem-8"),
    "complex_model_s": Machine("n1-standard-8"),
    "complex_model_m": Machine("n1-highcpu-16"),
    "complex_model_l": Machine("n1-highcpu-32"),
    "standard_gpu": Machine("g2-standard-8", Gpus(L4, 1)),
    "complex_model_m_gpu": Machine("g2-standard-48", Gpus(L4, 4)),
    "complex_model_l_gpu": Machine("g2-standard-96", Gpus(L4, 8)),
    "standard_p100": Machine("g2-standard-8", Gpus(L4, 1)),
    "complex_model_m_p100": Machine("g2-standard-48", Gpus(L4, 4)),
    "standard_v100": Machine("n1-standard-8", Gpus(V100, 1)),
    "large_model_v100": Machine("n1-highmem-8", Gpus(V100, 1)),
    "complex_model_m_v100": Machine("n1-standard-16", Gpus(V100, 4)),
    "complex_model_l_v100": Machine("n1-standard-32", Gpus(V100, 8)),
    "n1-highcpu-8": Machine("n1-standard-8"),
}


def gpus(name: str, number: int = 1) -> Gpus:
    """Takes the API's spelling, gcloud's, or just the model: NVIDIA_L4, nvidia-l4, l4."""
    if "tpu" in name.lower():
        raise BadSettings(f"{name} cannot be used. {NO_TPU}")
    known = {machine.gpus.type for machine in GPU_MACHINES if machine.gpus} | {*RETIRED_GPUS}
    spellings = {re.sub("^NVIDIA_(TESLA_)?", "", kind): kind for kind in sorted(known)}
    model = re.sub("^(NVIDIA_)?(TESLA_)?", "", name.upper().replace("-", "_"))
    if model not in spellings:
        offered = ", ".join(short for short, kind in spellings.items() if kind not in RETIRED_GPUS)
        raise BadSettings(f"{name!r} is not a GPU that Vertex AI offers. It has {offered}.")
    return Gpus(spellings[model], number)


def parse_accelerator(text: str) -> Gpus:
    """`l4`, `l4:2`, or gcloud's `type=nvidia-l4,count=2`."""
    for pattern in (
        r"(type=)?(?P<type>[-\w]+)((:|,count=)(?P<count>\d+))?",
        r"count=(?P<count>\d+),type=(?P<type>[-\w]+)",
    ):
        if found := re.fullmatch(pattern, text.replace(" ", "")):
            return gpus(found["type"], int(found["count"] or 1))
    raise BadSettings(f"Cannot read the accelerator {text!r}. Write l4, or l4:2 for two.")


def _l4_machine(replaced: str | None, number: int) -> str | None:
    """The first with `number` L4s and as much memory as the N1 machine, or else the largest."""
    fitting = [machine.type for machine in GPU_MACHINES if machine.gpus == (L4, number)]
    if replaced not in _N1 or not fitting:
        return None
    enough = (name for name in fitting if _memory_gb(name) >= _memory_gb(str(replaced)))
    return next(enough, fitting[-1])


def choose(name: str | None, wanted: Gpus | None) -> Machine:
    """A valid machine for a type, old or new, and GPUs. Either may be left to follow the other."""
    if name and re.search("tpu|^ct[0-9]", name):
        raise BadSettings(f"{name} cannot be used. {NO_TPU}")
    if name in LEGACY_MACHINES:
        name, wanted = LEGACY_MACHINES[name].type, wanted or LEGACY_MACHINES[name].gpus
    if wanted and wanted.type in RETIRED_GPUS:
        name, wanted = _l4_machine(name, wanted.number), Gpus(L4, wanted.number)
    known = [*CPU_MACHINES, *(machine.type for machine in GPU_MACHINES)]
    if name and name not in known:
        raise BadSettings(
            f"{name!r} is not a machine type that Vertex AI offers."
            + suggest(name, [*known, *LEGACY_MACHINES])
        )
    if not wanted and (name is None or name in CPU_MACHINES):
        return Machine(name or "n1-standard-4")
    fitting = [machine for machine in GPU_MACHINES if wanted in (None, machine.gpus)]
    for machine in fitting:
        if name in (None, machine.type):
            return machine
    assert wanted
    if fitting:
        raise BadSettings(
            f"Vertex AI does not offer {Machine(str(name), wanted)}. "
            f"Use {', '.join(machine.type for machine in fitting)}, or leave the machine type out."
        )
    numbers = sorted({m.gpus.number for m in GPU_MACHINES if m.gpus and m.gpus.type == wanted.type})
    raise BadSettings(f"No machine has {wanted.number} x {wanted.type}. Ask for one of {numbers}.")
