"""The user's own `preprocessing_fn`."""

import functools
import runpy
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow_transform import impl_helper, schema_inference

from pipeline.errors import Failure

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
        raise TypeError(
            f"preprocessing_fn returns {type(outputs).__name__}. End it by returning a dict of "
            "tensors, as in `return {'x': x}`."
        )
    return {name: _storable(name, tensor) for name, tensor in outputs.items()}


def _storable(name: str, tensor: Any) -> Any:
    """tensorflow-transform refuses any type that a tf.train.Example lacks."""
    if not isinstance(tensor, tf.Tensor | tf.SparseTensor | tf.RaggedTensor):
        raise TypeError(f"the output {name!r} is a {type(tensor).__name__}, not a tensor")
    if tensor.dtype in (tf.string, tf.int64, tf.float32):
        return tensor
    return tf.cast(tensor, tf.float32 if tensor.dtype.is_floating else tf.int64)


def usable_outputs(
    function: Function, specs: dict[str, Any], hidden: set[str]
) -> tuple[dict[str, bool], list[str]]:
    """Those not computed from a `hidden` feature, such as the label, and whether each holds ids.

    With them come the features that none of them is computed from.
    """
    graph, inputs, outputs = impl_helper.trace_preprocessing_function(function, specs, False)
    _refuse_python_calls(graph)
    sources = {part.op: {name} for name, tensor in inputs.items() for part in _parts(tensor)}

    def behind(tensors: Iterable[tf.Tensor]) -> set[str]:
        return {name for tensor in tensors for name in sources[tensor.op]}

    for operation in graph.get_operations():  # Each comes after those that feed it.
        sources.setdefault(operation, behind(operation.inputs))
    usable = {name: out for name, out in outputs.items() if not behind(_parts(out)) & hidden}
    if not usable:
        raise Failure(
            "The preprocessing_fn of --transform returns nothing that a model may learn from. "
            f"Return at least one tensor that is not computed from {sorted(hidden)}."
        )
    ids, read = _ids(graph), behind(_parts(usable))
    holds_ids = {name: _values(output).name in ids for name, output in usable.items()}
    return holds_ids, sorted(inputs.keys() - read)


def _refuse_python_calls(graph: tf.Graph) -> None:
    """They would work in this process, and fail only once a trainer runs the saved graph."""
    whole = graph.as_graph_def()
    bodies = whole.node, *(function.node_def for function in whole.library.function)
    if any("PyFunc" in node.op for body in bodies for node in body):
        raise Failure(
            "The preprocessing_fn of --transform calls Python through tf.py_function, "
            "tf.numpy_function or tft.apply_pyfunc, which a saved model cannot do. "
            "Use TensorFlow's own operations, or those of tensorflow_text."
        )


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
