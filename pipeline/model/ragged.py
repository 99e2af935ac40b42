"""One shape for whatever a transform returns."""

from typing import TypeAlias

import tensorflow as tf

AnyTensor: TypeAlias = tf.Tensor | tf.SparseTensor | tf.RaggedTensor


def by_record(tensor: AnyTensor) -> tf.RaggedTensor:
    """A flat list of values for each record, for values whose places mean nothing."""
    if isinstance(tensor, tf.SparseTensor):
        return tf.RaggedTensor.from_value_rowids(
            tensor.values, tensor.indices[:, 0], tensor.dense_shape[0], validate=False
        )
    if isinstance(tensor, tf.RaggedTensor):
        return tensor.merge_dims(1, -1)
    return tf.RaggedTensor.from_tensor(tf.reshape(tensor, [tf.shape(tensor)[0], -1]))


def width(tensor: AnyTensor) -> tf.Tensor:
    """The columns that `as_matrix` needs to hold every value."""
    if isinstance(tensor, tf.SparseTensor):
        return tf.reduce_prod(tensor.dense_shape[1:])
    return by_record(tensor).bounding_shape(axis=1)


def as_matrix(tensor: AnyTensor, columns: int) -> tf.Tensor:
    """A row for each record, cut or padded with zeros, in which each value keeps its place."""
    if not isinstance(tensor, tf.SparseTensor):
        return by_record(tensor).to_tensor(shape=[None, columns])
    rows = tensor.dense_shape[0]
    flat = tf.sparse.reshape(tensor, [rows, width(tensor)])
    flat = tf.sparse.retain(flat, flat.indices[:, 1] < columns)
    return tf.ensure_shape(
        tf.scatter_nd(flat.indices, flat.values, [rows, columns]), [None, columns]
    )
