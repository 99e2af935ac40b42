"""A quick start for Beam, in a process of ours that runs graphs on this machine only."""

import functools
import gc
import importlib
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_CONNECTORS = (
    "apitools",
    "bson",
    "google.auth",
    "google.cloud",
    "googleapiclient",
    "oauth2client",
    "pandas",
    "pymongo",
)
"""They load these if they are installed, for sources and sinks that we never use."""


class _Refusal:
    def __init__(self, *packages: str) -> None:
        self._packages = packages

    def find_spec(self, name: str, *_: object) -> None:
        if name.startswith(self._packages):
            raise ModuleNotFoundError(name)


@contextmanager
def importing(*unwanted: str) -> Iterator[None]:
    """Imports Beam. Within the block, no library finds its connectors, or the `unwanted`."""
    gc.disable()  # Imports make millions of objects that last, and scanning them finds nothing.
    # The list is replaced, not changed, as another thread may be going through it.
    sys.meta_path = [refusal := _Refusal(*_CONNECTORS, *unwanted), *sys.meta_path]
    logging.disable(logging.WARNING)
    from apache_beam.runners.worker import statesampler

    # Each phase ends by waiting for a sampler, which by default sleeps for 200 ms at a time.
    statesampler.StateSampler = functools.partial(statesampler.StateSampler, sampling_period_ms=5)
    importlib.import_module("pyarrow").array([])  # It looks for pandas once, at its first array.
    yield
    logging.disable(logging.NOTSET)
    sys.meta_path = [finder for finder in sys.meta_path if finder is not refusal]
    gc.freeze()
    gc.set_threshold(50_000)  # Records and graphs leave few cycles, so most scans find nothing too.
    gc.enable()
