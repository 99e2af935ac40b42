"""Running a graph from this machine, and getting its workers' errors back whole."""

import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any, ClassVar

import apache_beam as beam
import grpc
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions, SetupOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner, worker_handlers
from apache_beam.transforms import environments

from pipeline.errors import Failure, failure_in
from pipeline.stages.nursery import Nursery

_URN = "shardmill:env:nursery:v1"


class _NurseryEnvironment(environments.Environment):
    nurseries: ClassVar[dict[bytes, Nursery]] = {}

    def __init__(self, key: bytes) -> None:
        super().__init__(capabilities=environments.python_sdk_capabilities())
        self._key = key

    def to_runner_api_parameter(self, _context: Any) -> tuple[str, bytes]:
        return _URN, self._key


environments.Environment.register_urn(_URN, bytes, lambda key, *_: _NurseryEnvironment(key))


@worker_handlers.WorkerHandler.register_environment(_URN, bytes)
class _NurseryWorker(worker_handlers.GrpcWorkerHandler):
    def __init__(self, key: bytes, *args: Any) -> None:
        super().__init__(*args)
        self._nursery = _NurseryEnvironment.nurseries[key]

    def start_worker(self) -> None:
        self._nursery.start_worker(self.control_address, self.worker_id)

    def stop_worker(self) -> None:
        """The nursery ends them all."""


def run(
    graph: beam.PTransform,
    args: Sequence[str],
    is_local: bool,
    nursery: Nursery | None,
    num_workers: int,
) -> None:
    options = PipelineOptions(list(args), pipeline_type_check=False)
    options.view_as(SetupOptions).save_main_session = False
    direct, key = options.view_as(DirectOptions), b"%d" % id(graph)
    # Beam's DirectRunner would first try to download Prism. Every machine gets one engine instead.
    runner = FnApiRunner() if is_local else None
    if nursery:
        _NurseryEnvironment.nurseries[key] = nursery
        runner = FnApiRunner(default_environment=_NurseryEnvironment(key))
        direct.direct_num_workers, direct.direct_running_mode = num_workers, None
    pipeline = beam.Pipeline(runner, options)
    _ = pipeline | graph

    # Beam would wait for ever on a worker that has died, so we watch from outside its thread.
    outcome: Future[None] = Future()
    thread = threading.Thread(target=_finish, args=(pipeline, outcome), daemon=True)
    thread.start()
    try:
        while wait([outcome], timeout=0.2).not_done:
            if nursery and nursery.has_died():
                raise Failure(
                    "A worker process died, most likely killed for lack of memory. The same "
                    "command resumes; --direct_num_workers N makes it use fewer workers."
                )
    except BaseException:
        threading.excepthook = functools.partial(_unless_cut_off, threading.excepthook)
        raise
    finally:
        _NurseryEnvironment.nurseries.pop(key, None)
    thread.join()  # Python's exit would abort if it met the thread inside a C++ destructor.
    outcome.result()


def _unless_cut_off(report: Callable[[Any], object], raised: threading.ExceptHookArgs) -> None:
    """Beam's threads would each print a traceback when we end their workers."""
    if not isinstance(raised.exc_value, grpc.RpcError):
        report(raised)


def _finish(pipeline: beam.Pipeline, outcome: Future[None]) -> None:
    try:
        pipeline.run().wait_until_finish()
        outcome.set_result(None)
    except Exception as error:
        outcome.set_exception(_as_raised(error))


def _as_raised(error: Exception) -> Exception:
    """Beam adds its step's name to an error, and turns one from another process into text."""
    if isinstance(error, Failure):
        return type(error)(str(error).partition(" [while running '")[0])
    return failure_in(str(error)) or error
