"""Running a graph: on this machine's cores, on Dataflow, or on any other runner of Beam's."""

import argparse
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from pipeline.errors import BadSettings, suggest
from pipeline.stages.nursery import Nursery

if TYPE_CHECKING:
    import apache_beam as beam

_LOCAL_RUNNERS = ("direct", "fnapi")


class Runner:
    """Checks Beam's flags at once. Beam itself, a slow import, is loaded as late as can be."""

    def __init__(self, beam_args: Sequence[str] = (), *, paths: Sequence[str] = ()) -> None:
        """`paths` are those that the workers will open."""
        self._args = [_with_underscores(arg) for arg in beam_args]
        self._paths = paths
        self._nursery: Nursery | None = None
        flags = _parse(self._args) if self._args else {}
        self._name = str(flags.get("runner") or "direct").lower().removesuffix("runner")
        self._num_workers = int(flags.get("direct_num_workers") or _num_cores())
        self._is_ours = self._name in _LOCAL_RUNNERS and not flags.get("direct_running_mode")
        self._is_forced = "direct_num_workers" in flags
        if self._name == "dataflow":
            from pipeline.cloud import dataflow

            dataflow.check(self._args, paths=paths)

    @property
    def is_local(self) -> bool:
        return self._name in _LOCAL_RUNNERS

    @contextmanager
    def workers(self, *modules: str, worthwhile: bool = True) -> Iterator[None]:
        """Readies local workers with these modules. Without any, a graph runs in this process."""
        if not self._is_ours or self._num_workers == 1 or not (worthwhile or self._is_forced):
            yield
            return
        self._nursery = Nursery(*modules)
        try:
            yield
        finally:
            self._nursery.close()
            self._nursery = None

    def run(self, graph: "beam.PTransform", *, name: str, output: str) -> None:
        """Waits for the graph, and raises its workers' `Failure` as it was."""
        if self._name == "dataflow":
            from pipeline.cloud import dataflow

            dataflow.run(graph, self._args, name=name, output=output, paths=self._paths)
        else:
            from pipeline.stages import local

            local.run(graph, self._args, self.is_local, self._nursery, self._num_workers)


def _num_cores() -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    return len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1


def _with_underscores(arg: str) -> str:
    flag, equals, value = arg.partition("=")
    return "--" + flag[2:].replace("-", "_") + equals + value if flag.startswith("--") else arg


def _parse(args: list[str]) -> dict[str, Any]:
    """The values of the flags that were given. Beam alone would ignore an unknown one."""
    from apache_beam.options import pipeline_options
    from apache_beam.runners.runner import create_runner

    from pipeline.stages.settings import Settings

    parser = pipeline_options._BeamArgumentParser(allow_abbrev=False, exit_on_error=False)
    kinds = {str(kind): kind for kind in pipeline_options.PipelineOptions.__subclasses__()}
    for kind in kinds.values():
        kind._add_argparse_args(parser)
    try:
        parsed, unknown = parser.parse_known_args(args)
    except argparse.ArgumentError as error:
        raise BadSettings(f"{error}.") from None
    if unknown:
        flag = unknown[0].partition("=")[0]
        if not flag.startswith("-"):
            raise BadSettings(f"{unknown[0]!r} follows no flag. Quote a glob, as in '*.json'.")
        known = [*parser._option_string_actions, *(f"--{name}" for name in Settings.model_fields)]
        raise BadSettings(f"{flag} is neither our setting nor Beam's.{suggest(flag, known)}")

    given = {arg[2:].partition("=")[0] for arg in args if arg.startswith("--")}
    flags = {name: value for name, value in vars(parsed).items() if name in given}
    if str(flags.get("runner", "direct")).lower().removesuffix("runner") not in _LOCAL_RUNNERS:
        try:
            create_runner(flags["runner"])
        except (ValueError, ImportError, AttributeError):
            near = suggest(flags["runner"], ["DirectRunner", "DataflowRunner"])
            raise BadSettings(f"Beam has no --runner {flags['runner']!r}.{near}") from None
    return flags
