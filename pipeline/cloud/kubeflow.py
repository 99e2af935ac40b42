"""A refresh as a Kubeflow pipeline, with one container for each step."""

import tempfile
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from kfp import compiler, dsl

from pipeline.cloud.hardware import Gpus
from pipeline.cloud.location import Location
from pipeline.errors import BadSettings


class Step(NamedTuple):
    name: str
    image: str
    gpus: Gpus | None = None


def _task(step: Step, config_path: str, location: Location, for_cluster: bool) -> dsl.PipelineTask:
    def container():  # type: ignore[no-untyped-def]  # kfp reads an annotation as an output.
        command = ["python", "-P", "-m", "pipeline.cli", "refresh"]
        needs = ["--require_gpu"] if step.gpus else []
        flags = ["--config", config_path, *needs, "--step", step.name]
        return dsl.ContainerSpec(step.image, command, flags)

    container.__name__ = step.name
    task = dsl.container_component(container)()
    task.set_caching_options(False)  # The command is the same each night, and the data is not.
    task.set_env_variable("CLOUDSDK_CORE_PROJECT", location.project)
    task.set_env_variable("CLOUDSDK_AI_REGION", location.region)
    if step.gpus:
        kind = "nvidia.com/gpu" if for_cluster else step.gpus.type
        task.set_accelerator_type(kind).set_accelerator_limit(step.gpus.number)
    return task


def compile_yaml(
    name: str, steps: Sequence[Step], config_path: str, location: Location, *, for_cluster: bool
) -> str:
    """A Kubeflow cluster is asked for any GPU, and Vertex AI for a model of GPU."""
    if "{{" in config_path or "$(" in config_path:
        raise BadSettings(
            f"Kubeflow would take part of {config_path} for a placeholder. Rename it."
        )

    def refresh():  # type: ignore[no-untyped-def]
        tasks = [_task(step, config_path, location, for_cluster) for step in steps]
        for earlier, later in pairwise(tasks):
            later.after(earlier)

    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "pipeline.yaml")
        compiler.Compiler().compile(dsl.pipeline(refresh, name=name), str(path))
        return path.read_text()
