"""Running a graph: on this machine's cores, on Dataflow, or on any other runner of Beam's."""

import os
import pkgutil
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from pipeline.dataset import storage
from pipeline.stages import beam_flags
from pipeline.stages.nursery import Nursery

if TYPE_CHECKING:
    import apache_beam as beam


class Runner:
    """Checks Beam's flags at once. Beam itself, a slow import, is loaded as late as can be."""

    def __init__(self, beam_args: Sequence[str], *, paths: Sequence[str] = ()) -> None:
        """`paths` are those that the workers will open."""
        self._args = [beam_flags.with_underscores(arg) for arg in beam_args]
        self._paths = paths
        self._nursery: Nursery | None = None
        flags = beam_flags.check(beam_args)
        self._name = beam_flags.runner_name(flags)
        self._is_remote = any(map(storage.is_remote, paths))
        # A worker that uses a bucket spends much of its time waiting, so a few cores get two each.
        usual = _num_cores() + (min(_num_cores(), 4) if self._is_remote else 0)
        self._num_workers = int(flags.get("direct_num_workers") or usual)
        self._is_ours = self._name in beam_flags.LOCAL_RUNNERS and not flags.get(
            "direct_running_mode"
        )
        self._is_forced = "direct_num_workers" in flags
        if self._name == "dataflow":
            from pipeline.cloud import dataflow

            dataflow.check(self._args, paths=paths)

    @property
    def is_local(self) -> bool:
        return self._name in beam_flags.LOCAL_RUNNERS

    @contextmanager
    def workers(
        self, *modules: str, worthwhile: bool = True, context: str | None = None
    ) -> Iterator[None]:
        """Readies local workers with these modules. Without any, a graph runs in this process.

        `context` names a context manager, as "module:function", that local work runs within.
        """
        context = context or "contextlib:nullcontext"
        if not self._is_ours:
            yield
        elif self._num_workers == 1 or not (worthwhile or self._is_forced):
            with pkgutil.resolve_name(context)():
                yield
        else:
            modules += ("pipeline.dataset.storage.gcs",) * self._is_remote
            with closing(Nursery(modules, context)) as self._nursery:
                yield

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
