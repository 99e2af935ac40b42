"""One shape for whatever a transform returns."""

import tensorflow as tf


def by_record(tensor: tf.Tensor | tf.SparseTensor | tf.RaggedTensor) -> tf.RaggedTensor:
    """A flat list of values for each record."""
    if isinstance(tensor, tf.SparseTensor):
        return tf.RaggedTensor.from_value_rowids(
            tensor.values, tensor.indices[:, 0], tensor.dense_shape[0], validate=False
        )
    if isinstance(tensor, tf.RaggedTensor):
        return tensor.merge_dims(1, -1)
    return tf.RaggedTensor.from_tensor(tf.reshape(tensor, [tf.shape(tensor)[0], -1]))
