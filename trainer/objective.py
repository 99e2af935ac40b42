"""What a network's outputs mean for the dataset's task, and how wrong they are."""

import functools
import math

import numpy as np
import tensorflow as tf

from trainer.data import Source, ragged_spec

SAMPLE_RECORDS = 2_000
SMOOTHING_PER_CLASS = 0.001
MAX_SMOOTHING = 0.05
"""Curbs overconfidence among many classes, and leaves the odds between few almost as they are."""


class Objective:
    def __init__(self, source: Source) -> None:
        self._source = source
        self.label = source.label
        self.spec = ragged_spec(source.manifest.features, [self.label.name])
        self.width = 1 if self.label.task == "regression" else len(self.label.classes)
        # Most labels are off in most records, and a network that starts there learns faster.
        self.initial_bias = -math.log(self.width) if self.label.task == "multi_label" else 0.0
        self._indices = None
        if self.label.classes and source.manifest.recipe.kind == "json":
            indices = tf.range(self.width, dtype=tf.int64)
            self._indices = tf.lookup.StaticHashTable(
                tf.lookup.KeyValueTensorInitializer(self.label.classes, indices), default_value=-1
            )

    def targets(self, parsed: dict[str, tf.RaggedTensor]) -> tf.Tensor:
        """For each record, a one for each of its classes, or its number."""
        stored = parsed[self.label.name]
        if self.label.task == "regression":
            return tf.cast(stored.to_tensor(shape=[None, 1]), tf.float32)
        values = stored.values
        if self._indices is not None:
            if values.dtype != tf.string:
                values = tf.strings.as_string(tf.cast(values, tf.int64))
            values = self._indices.lookup(values)
        ones = tf.one_hot(values, self.width)
        sums = tf.math.unsorted_segment_sum(ones, stored.value_rowids(), stored.nrows())
        return tf.minimum(sums, 1.0)

    def losses(self, targets: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        if self.label.task == "single_label":
            spread = min(MAX_SMOOTHING, SMOOTHING_PER_CLASS * self.width)
            smoothed = targets * (1 - spread) + spread / self.width
            return tf.nn.softmax_cross_entropy_with_logits(smoothed, outputs)
        if self.label.task == "multi_label":
            return tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(targets, outputs), axis=1)
        mean, deviation = self.scale
        return tf.square(outputs - (targets - mean) / deviation)[:, 0]

    def scores(self, outputs: tf.Tensor) -> tf.Tensor:
        if self.label.task == "single_label":
            return tf.nn.softmax(outputs)
        if self.label.task == "multi_label":
            return tf.sigmoid(outputs)
        mean, deviation = self.scale
        return outputs * deviation + mean

    @functools.cached_property
    def scale(self) -> tuple[float, float]:
        """A regression's outputs are in deviations from the mean, whatever the label's unit."""
        with tf.init_scope():
            batches = self._source.records("train", 100).take(SAMPLE_RECORDS // 100)
            sample = np.concatenate(
                [self.targets(tf.io.parse_example(batch, self.spec)) for batch in batches],
                dtype=np.float64,
            )
        return float(sample.mean()), float(sample.std()) or 1.0
