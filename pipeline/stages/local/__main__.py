"""The host process. Its standard input is a two-way connection to the launcher."""

import gc
import importlib
import os
import pkgutil
import shutil
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe

from pipeline.errors import Failure
from pipeline.stages import quick_start


def serve(launcher: Connection, folder: str, *early: str) -> None:
    loading = _in_background(lambda: _load(early))  # Meanwhile, the context can start loading too.
    modules, context, num_workers = launcher.recv()
    with pkgutil.resolve_name(context)():
        loading.join()
        from pipeline.stages.local.workers import Workers

        for module in modules:
            importlib.import_module(module)
        gc.freeze()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # The launcher gets and reports each error.
        with Workers(num_workers, folder, on_fork=launcher.close) as workers:
            request = launcher.recv()
            # Beam would wait for ever on a worker that has died, so we watch from outside.
            outcome, report = Pipe(duplex=False)
            _in_background(lambda: report.send(_error_of(workers.run, *request)))
            if workers.live_until(outcome, launcher) and outcome.poll():
                launcher.send(outcome.recv())


def _load(modules: Sequence[str]) -> None:
    with quick_start.importing("requests"):
        importlib.import_module("pipeline.stages.local.workers")
    for module in modules:
        importlib.import_module(module)


def _in_background(call: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=call, daemon=True)
    thread.start()
    return thread


def _error_of(call: Callable[..., object], *arguments: object) -> Exception | None:
    try:
        call(*arguments)
    except Failure as failure:
        return failure
    except OSError as error:  # A library's own kind may not survive pickling.
        return OSError(str(error))
    except Exception:
        return RuntimeError(traceback.format_exc())
    return None


try:
    with suppress(EOFError, ConnectionError):  # The launcher has no work for us, or has died.
        serve(Connection(0), *sys.argv[1:])
except Exception:
    traceback.print_exc()
finally:
    shutil.rmtree(sys.argv[1], ignore_errors=True)
    os.killpg(0, signal.SIGKILL)
