"""Fits tensorflow-transform on the train split.

Its graph needs the features' types, which are settled only while ours runs. So one step of ours
starts it as a process of its own, and streams it Arrow batches. That also keeps its memory, its
noise and its switch to Keras 2 out of the worker.
"""

import ast
import tokenize
from io import BytesIO

from pipeline.dataset import storage
from pipeline.errors import BadSettings

PROGRAM_FILE = "preprocessing.py"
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
