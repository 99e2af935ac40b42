"""TensorFlow 2.21 searches every CUDA wheel's folder but cuSOLVER's, and then uses no GPU."""

import ctypes
import os
import sys
from contextlib import suppress
from pathlib import Path


def preload() -> None:
    """For this process. A library that is loaded already is found by its name alone."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1") and (library := _library()):
        with suppress(OSError):  # The system may have its own, and the trainer says if not.
            ctypes.CDLL("libcuda.so.1")  # With no driver, it would only take 180 MB.
            ctypes.CDLL(str(library))


def environment() -> dict[str, str]:
    """For a process that only imports TensorFlow, as a user's trainer does."""
    if not (library := _library()):
        return {}
    folders = os.environ.get("LD_LIBRARY_PATH"), str(library.parent)
    return {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}


def _library() -> Path | None:
    wheels = (Path(folder, "nvidia/cusolver/lib") for folder in sys.path)
    return next((path for wheel in wheels for path in wheel.glob("libcusolver.so.*")), None)
