"""Beam's `FnApiRunner` with workers that are forks of this process, which must be ours alone."""

import itertools
import multiprocessing
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, Self
from urllib.parse import quote

import grpc._server
from apache_beam.runners.portability.fn_api_runner import FnApiRunner, worker_handlers
from apache_beam.runners.worker.sdk_worker import SdkHarness
from apache_beam.transforms import environments

from pipeline.stages.local import graphs
from pipeline.stages.local.turns import TakeTurns

_URN = "shardmill:env:fork:v1"
_FORK = multiprocessing.get_context("fork")


class Workers:
    """They are forked at once, as a process that has started gRPC cannot fork."""

    def __init__(self, count: int, folder: str, on_fork: Callable[[], None]) -> None:
        """`folder` is for this user alone."""
        self._folder = folder
        self._processes = []
        idle = []
        for _ in range(count if count > 1 else 0):
            theirs, ours = _FORK.Pipe(duplex=False)
            self._processes.append(_FORK.Process(target=_work, args=(theirs, on_fork)))
            self._processes[-1].start()
            idle.append(ours)
        _register(idle, folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            process.kill()
        for process in self._processes:
            process.join()

    def run(self, graph: str, arguments: Sequence[object], beam_args: Sequence[str]) -> None:
        count = len(self._processes)
        runner = FnApiRunner(default_environment=_Environment() if count else None)
        overrides = [TakeTurns(count, self._folder)] if count else []
        flags = [*beam_args, f"--direct_num_workers={count or 1}"]
        graphs.run(graphs.build(graph, arguments), flags, runner, overrides)

    def live_until(self, *connections: Connection) -> bool:
        """Waits for one of these to be readable, or returns False once a worker has died."""
        running = {process.sentinel: process for process in self._processes}
        while True:
            ready = wait([*connections, *running])
            if not (ended := [running.pop(each) for each in list(running) if each in ready]):
                return True
            for process in ended:
                process.join()
                if process.exitcode:
                    return False


class _Environment(environments.Environment):
    def __init__(self) -> None:
        super().__init__(capabilities=environments.python_sdk_capabilities())

    def to_runner_api_parameter(self, _context: Any) -> tuple[str, bytes]:
        return _URN, b""


def _register(idle: list[Connection], folder: str) -> None:
    """Has Beam use the idle workers, and speak to them through sockets in `folder`.

    Its servers would listen on every network interface, and give any file to whoever asks.
    """
    ports, listen = itertools.count(1), grpc._server._Server.add_insecure_port

    def address(port: int) -> str:
        return f"unix:{quote(folder)}/{port}"

    def listen_privately(server: Any, _everywhere: str) -> int:
        listen(server, address(port := next(ports)))
        return port

    grpc._server._Server.add_insecure_port = listen_privately
    environments.Environment.register_urn(_URN, bytes, lambda *_: _Environment())

    @worker_handlers.WorkerHandler.register_environment(_URN, bytes)
    class Handler(worker_handlers.GrpcWorkerHandler):
        port_from_worker = staticmethod(address)

        def __init__(self, _payload: bytes, *args: Any) -> None:
            super().__init__(*args)

        def start_worker(self) -> None:
            idle.pop().send((self.control_address, self.worker_id))

        def stop_worker(self) -> None:
            """`Workers` ends them all."""


def _work(start: Connection, on_fork: Callable[[], None]) -> None:
    on_fork()
    control_address, worker_id = start.recv()
    SdkHarness(control_address, worker_id=worker_id, data_buffer_time_limit_ms=0).run()
