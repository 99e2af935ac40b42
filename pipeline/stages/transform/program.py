"""The user's own `preprocessing_fn`."""

import functools
import re
import runpy
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow_transform import impl_helper, schema_inference

from pipeline.errors import Failure, suggest

Function = Callable[[dict[str, Any]], dict[str, Any]]

_MAKES_IDS = ("StringToHashBucket", "LookupTableFind", "Bucketize")
_IGNORES_VALUES = ("Shape", "Size", "OnesLike", "ZerosLike")


@functools.cache
def _load(source: Path) -> dict[str, Any]:
    return runpy.run_path(str(source))


def preprocess(source: Path, inputs: dict[str, Any]) -> dict[str, Any]:
    """Beam pickles this function by name, so the user's need not be one that can be pickled."""
    outputs = _load(source)["preprocessing_fn"](inputs)
    if not isinstance(outputs, dict):
        raise TypeError(f"preprocessing_fn must return a dict, not {type(outputs).__name__}")
    return {name: _storable(name, tensor) for name, tensor in outputs.items()}


def _storable(name: str, tensor: Any) -> Any:
    """tensorflow-transform refuses any type that a tf.train.Example lacks."""
    if not isinstance(tensor, tf.Tensor | tf.SparseTensor | tf.RaggedTensor):
        raise TypeError(f"the output {name!r} is a {type(tensor).__name__}, not a tensor")
    if tensor.dtype in (tf.string, tf.int64, tf.float32):
        return tensor
    return tf.cast(tensor, tf.float32 if tensor.dtype.is_floating else tf.int64)


def usable_outputs(function: Function, specs: dict[str, Any], hidden: set[str]) -> dict[str, bool]:
    """Those not computed from a `hidden` feature, such as the label, and whether each holds ids."""
    graph, inputs, outputs = impl_helper.trace_preprocessing_function(function, specs, False)
    tainted = {tensor.name for name in hidden for tensor in _parts(inputs[name])}
    for operation in graph.get_operations():  # Each comes after those that feed it.
        if any(tensor.name in tainted for tensor in operation.inputs):
            tainted.update(tensor.name for tensor in operation.outputs)
    ids = _ids(graph)
    names = {
        name: _values(output).name in ids
        for name, output in outputs.items()
        if tainted.isdisjoint(tensor.name for tensor in _parts(output))
    }
    if not names:
        raise Failure(
            "The preprocessing_fn of --transform returns nothing that a model may learn from. "
            f"Return at least one tensor that is not computed from {sorted(hidden)}."
        )
    return names


def _ids(graph: tf.Graph) -> set[str]:
    """The whole numbers that come from a vocabulary, a hash or buckets.

    tensorflow-transform marks only some of them, and forgets the mark at the next operation.
    """
    marked = graph.get_collection(schema_inference._TF_METADATA_TENSOR_COLLECTION)
    ids = {tensor.name for tensor in marked}
    for operation in graph.get_operations():
        takes_ids = any(tensor.name in ids for tensor in operation.inputs)
        if operation.type.startswith(_MAKES_IDS) or (
            takes_ids and operation.type not in _IGNORES_VALUES
        ):
            ids.update(tensor.name for tensor in operation.outputs if tensor.dtype.is_integer)
    return ids


def _values(tensor: Any) -> tf.Tensor:
    return tensor if isinstance(tensor, tf.Tensor) else _values(tensor.values)


def _parts(tensor: Any) -> list[tf.Tensor]:
    return tf.nest.flatten(tensor, expand_composites=True)


@contextmanager
def errors_explained(source: Path, features: list[str]) -> Iterator[None]:
    """The user's code may raise anything, and TensorFlow and Beam bury it under their frames."""
    try:
        yield
    except Failure:
        raise
    except Exception as error:
        trace = "".join(traceback.format_exception(error))
        lines = re.findall(rf'"{re.escape(str(source))}", line (\d+)', trace)
        where = f" at line {lines[-1]}" if lines else ""
        reason = str(getattr(error, "message", error)).strip()[-600:]
        if isinstance(error, KeyError) and error.args[0] not in features:
            hint = suggest(str(error.args[0]), features).strip() or f"The features are {features}."
        else:
            hint = (
                "Each input is a tf.RaggedTensor of shape [batch, None], empty where a value is "
                "missing; `.to_tensor(default_value=..., shape=[None, 1])` makes it dense."
            )
        raise Failure(
            f"The file of --transform failed{where}: {type(error).__name__}: {reason}\n{hint}"
        ) from None
