import tensorflow as tf

from pipeline.model.ragged import as_matrix


def test_sparse_values_keep_their_columns():
    sparse = tf.SparseTensor([[0, 2], [0, 0], [2, 1], [2, 3]], [1.0, 2.0, 3.0, 4.0], [3, 4])
    assert as_matrix(sparse, 3).numpy().tolist() == [[2, 0, 1], [0, 0, 0], [0, 3, 0]]


def test_a_batch_with_no_values_is_zeros():
    empty = tf.ragged.constant([[], []], tf.float32)
    for tensor in empty, empty.to_sparse():
        assert tf.function(as_matrix)(tensor, 2).numpy().tolist() == [[0, 0], [0, 0]]
