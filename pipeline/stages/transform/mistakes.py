"""What to tell the user whose `preprocessing_fn` fails."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline.errors import Failure, suggest
from pipeline.model.saved import gist


@contextmanager
def explained(source: Path, features: list[str], on: str = "") -> Iterator[None]:
    """The user's code may raise anything, and TensorFlow and Beam bury it under their frames."""
    try:
        yield
    except Failure:
        raise
    except Exception as error:
        trace = "".join(traceback.format_exception(error))
        lines = re.findall(rf'"{re.escape(str(source))}", line (\d+)', trace)
        where = f" at line {lines[-1]}" if lines else ""
        message = str(getattr(error, "message", error))
        reason = (gist(message) if "\n\t [[" in message else message.strip())[-600:]
        hint = ""
        if isinstance(error, KeyError) and error.args[0] not in features:
            hint = suggest(str(error.args[0]), features).strip() or f"The features are {features}."
        elif isinstance(error, ModuleNotFoundError) or "No such file" in reason:
            hint = (
                "The file runs by itself, without those beside it. Copy what it needs into it, "
                "give a file's whole path, or install the module wherever the job runs."
            )
        elif "ragged" in trace.lower():
            hint = (
                "Each input is a tf.RaggedTensor of shape [batch, None], empty where a value is "
                "missing; `.to_tensor(default_value=..., shape=[None, 1])` makes it dense."
            )
        said = (
            f"The file of --transform failed{on}{where}: {type(error).__name__}: {reason}\n{hint}"
        )
        raise Failure(said.strip()) from None
