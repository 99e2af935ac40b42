"""Running a graph: on this machine's cores, on Dataflow, or on any other runner of Beam's."""

import pkgutil
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from pipeline.dataset import storage
from pipeline.stages import beam_flags
from pipeline.stages.local import host
from pipeline.stages.local.host import Host
from pipeline.threads import num_cores


class Runner:
    """Checks Beam's flags at once. Beam itself, a slow import, is loaded as late as can be."""

    def __init__(self, beam_args: Sequence[str], *, paths: Sequence[str] = ()) -> None:
        """`paths` are those that the workers will open."""
        self._args = [beam_flags.with_underscores(arg) for arg in beam_args]
        self._paths = paths
        self._host: Host | None = None
        flags = beam_flags.check(beam_args)
        self._name = beam_flags.runner_name(flags)
        self._is_remote = any(map(storage.is_remote, paths))
        # A worker that uses a bucket spends much of its time waiting, so a few cores get two each.
        usual = num_cores() + (min(num_cores(), 4) if self._is_remote else 0)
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
        """Readies local workers with these modules, unless the work is too little to be worth it.

        `context` names a context manager, as "module:function", that local work runs within.
        """
        context = context or "contextlib:nullcontext"
        count = self._num_workers if worthwhile or self._is_forced else 1
        early = host.take_early()
        if not self._is_ours:
            if early:
                early.close()
            yield
        elif count == 1 and not early:
            with pkgutil.resolve_name(context)():
                yield
        else:
            modules += (host.BUCKETS,) * self._is_remote
            with closing(early or Host()) as self._host:
                self._host.prepare(modules, context, count)
                yield

    def run(self, graph: str, *arguments: object, name: str, output: str) -> None:
        """Waits for the graph, and raises its workers' `Failure` as it was.

        `graph` names a `PTransform` as "module:class", so that this process may do without Beam.
        """
        if self._host:
            self._host.run(graph, arguments, self._args)
            return
        from apache_beam.runners.portability.fn_api_runner import FnApiRunner

        from pipeline.stages.local import graphs

        built = graphs.build(graph, arguments)
        if self._name == "dataflow":
            from pipeline.cloud import dataflow

            dataflow.run(built, self._args, name=name, output=output, paths=self._paths)
        else:
            # Beam's DirectRunner would first try to download Prism.
            graphs.run(built, self._args, FnApiRunner() if self.is_local else None)
