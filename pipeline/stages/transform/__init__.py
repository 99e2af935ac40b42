"""Fits tensorflow-transform on the train split.

Its graph needs the features' types, which are settled only while ours runs. So one step of ours
starts it as a process of its own, and streams it Arrow batches. That also keeps its memory, its
noise and its switch to Keras 2 out of the worker.
"""

import ast
import os
import subprocess
import sys
import tempfile
import tokenize
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import pyarrow as pa

from pipeline.dataset import json_file, storage
from pipeline.dataset.manifest import FILE_NAME, Manifest
from pipeline.errors import BadSettings, Failure
from pipeline.stages.transform import feed

PROGRAM_FILE = "preprocessing.py"
FAILURE_FILE = "failure.txt"
RESULT_FOLDER = "result"


def check_program(path: str) -> str:
    """The source of the user's file, if it can define a `preprocessing_fn`. It is not run."""
    try:
        data = storage.read(path)
        tree = ast.parse(data, path)
    except (FileNotFoundError, IsADirectoryError):
        raise BadSettings(
            f"--transform {path}: there is no such file. Give auto, none or a Python file."
        ) from None
    except SyntaxError as error:
        raise BadSettings(f"--transform {path}, line {error.lineno}: {error.msg}.") from None
    if not any(
        "preprocessing_fn" in (getattr(node, field, None) for field in ("name", "asname", "id"))
        for node in ast.walk(tree)
    ):
        raise BadSettings(
            f"--transform {path} has no preprocessing_fn. Define `def preprocessing_fn(inputs)`, "
            "which takes a dict of tensors and returns one."
        )
    return data.decode(tokenize.detect_encoding(BytesIO(data).readline)[0])


def fit(root: str, manifest: Manifest, program: str | None, folder: str) -> None:
    """Writes the fitted transform to `folder`. With no `program`, it is the automatic one."""
    schema = feed.schema(manifest, automatic=program is None)
    batches = feed.sample if program is None else feed.everything
    with tempfile.TemporaryDirectory(prefix="shardmill-transform-") as name:
        work = Path(name)
        (work / FILE_NAME).write_bytes(json_file.encode(manifest))
        if program is not None:
            (work / PROGRAM_FILE).write_text(program, encoding="utf-8")
        with (
            open(work / "log", "wb") as log,
            suppress(BrokenPipeError),  # It failed, or needs no data. Its status says which.
            subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, name],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=os.environ | {"CUDA_VISIBLE_DEVICES": "-1", "TF_CPP_MIN_LOG_LEVEL": "2"},
            ) as process,
            pa.ipc.new_stream(process.stdin, schema) as stream,
        ):
            for batch in feed.with_head_start(batches(root, manifest, schema)):
                stream.write_batch(batch)
        if (work / FAILURE_FILE).exists():
            raise Failure((work / FAILURE_FILE).read_text(encoding="utf-8"))
        if process.returncode:
            raise Failure(
                f"tensorflow-transform stopped with status {process.returncode} (-9 means that "
                f"memory ran out). It ended with:\n"
                + (work / "log").read_text(errors="replace")[-2000:]
            )
        storage.copy_tree(str(work / RESULT_FOLDER), folder)
