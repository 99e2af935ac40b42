"""A model of numbers, categories, text and embeddings together, behind the fitted transform."""

import keras
import tensorflow as tf

from pipeline.dataset import storage, transformed
from pipeline.dataset.transformed import Output
from pipeline.model.ragged import as_matrix, by_record
from pipeline.model.saved import load_graph
from trainer.data import Source, ragged_spec
from trainer.problem import Inputs, Problem

HIDDEN_UNITS = 256
BLANKED_SHARE = 0.05
BUCKETS = 20_000
"""For the strings that a user's transform returns, and its ids of no known range."""
MANY_IDS = 1_000
"""With more, a network can learn records by heart from their rare ids, unless some are dropped."""
EMBEDDING_GAIN = 4.0
"""Each row of a table is seldom updated, so it takes longer steps than the other weights."""


class Rows(Problem):
    def __init__(self, source: Source, part: tuple[int, int]) -> None:
        super().__init__(source, part)
        folder = storage.join(source.root, str(source.manifest.transform))
        layout = transformed.load(folder)
        self._outputs = layout.outputs
        self._transform = load_graph(
            storage.for_tensorflow(storage.join(folder, transformed.GRAPH))
        )
        self._spec = ragged_spec(source.manifest.features, layout.inputs)
        for name in layout.unread:  # Always missing, so a later dataset may give it another type.
            self._spec[name] = self._spec[name]._replace(value_key=f"unread/{name}")
        self.tracked = (self._transform,)
        self.features = [name for name in layout.inputs if name not in layout.unread]
        read = (f"{name} (as {output.kind})" for name, output in layout.outputs.items())
        self.description = f"a wide and deep network on {', '.join(read)}"

    def network(self) -> keras.Model:
        network = WideAndDeep(self._outputs, self.head(), self.head())
        network(self.from_raw(next(iter(self.source.records("train", 1)))))
        return network

    def from_raw(self, raw: tf.Tensor) -> Inputs:
        return self._inputs(tf.io.parse_example(raw, self._spec))

    def prepare(self, records: tf.Tensor, seed: tf.Tensor | None) -> tuple[Inputs, tf.Tensor]:
        parsed = tf.io.parse_example(records, self._spec | self.objective.spec)
        return self._inputs(parsed), self.objective.targets(parsed)

    def _inputs(self, parsed: dict[str, tf.RaggedTensor]) -> Inputs:
        tensors = self._transform.transform_fn({name: parsed[name] for name in self._spec})
        return {
            str(index): _regular(tensors[name], output)
            for index, (name, output) in enumerate(self._outputs.items())
        }


def _regular(tensor: tf.Tensor, output: Output) -> tf.Tensor | tf.RaggedTensor:
    """Finite floats of a fixed width, or ragged ids within their table."""
    if output.kind == "numbers":
        numbers = tf.cast(as_matrix(tensor, output.size), tf.float32)
        return tf.where(tf.math.is_finite(numbers), numbers, 0.0)
    values = by_record(tensor)
    if output.kind == "strings":
        return tf.strings.to_hash_bucket_fast(values, BUCKETS)
    ids = tf.cast(values.values, tf.int64)
    if output.kind == "codes":
        return values.with_values(ids % BUCKETS)
    unknown = tf.constant(output.size, tf.int64)
    return values.with_values(tf.where((ids >= 0) & (ids < unknown), ids, unknown))


class Bag(keras.layers.Layer):
    """The sum of a record's embeddings, scaled so that long and short records weigh alike."""

    def __init__(self, size: int) -> None:
        super().__init__()
        is_large = size > MANY_IDS
        self.table = self.add_weight(
            shape=(size, 128 if is_large else 64),
            initializer=keras.initializers.RandomNormal(stddev=0.003 if is_large else 0.03),
        )
        self.dropout = keras.layers.Dropout(0.4 if is_large else 0, noise_shape=(None, 1))

    def call(self, ids: tf.RaggedTensor, training: bool = False) -> tf.Tensor:
        vectors = self.dropout(tf.gather(self.table, ids.values), training=training)
        total = tf.math.unsorted_segment_sqrt_n(vectors, ids.value_rowids(), ids.nrows())
        return total * EMBEDDING_GAIN


class OptionalNumbers(keras.layers.Layer):
    """Hides all the numbers of a few records, to learn what to answer for one that has none.

    Otherwise such a record would pass for one whose every number is exactly average.
    """

    def __init__(self) -> None:
        super().__init__()
        self.seeds = keras.random.SeedGenerator()

    def call(self, numbers: tf.Tensor, training: bool = False) -> tf.Tensor:
        if training:
            draws = keras.random.uniform([tf.shape(numbers)[0], 1], seed=self.seeds)
            numbers = tf.where(draws < BLANKED_SHARE, 0.0, numbers)
        is_absent = tf.reduce_all(numbers == 0, axis=1, keepdims=True)
        return tf.concat([numbers, tf.cast(is_absent, tf.float32)], axis=1)


def _encoder(name: str, output: Output) -> keras.Layer:
    if output.kind == "numbers":
        return OptionalNumbers() if name == transformed.NUMBERS else keras.layers.Identity()
    return Bag(output.size + 1 if output.kind == "ids" else BUCKETS)


class WideAndDeep(keras.Model):
    """A linear model, which is hard to beat on text, plus a deep one for what it misses."""

    def __init__(self, outputs: dict[str, Output], wide: keras.Layer, last: keras.Layer) -> None:
        super().__init__()
        self.encoders = [_encoder(name, output) for name, output in outputs.items()]
        self.wide = wide
        self.deep = keras.Sequential(
            [
                keras.layers.Dense(HIDDEN_UNITS, "silu"),
                keras.layers.Dropout(0.1),
                keras.layers.Dense(HIDDEN_UNITS, "silu"),
                keras.layers.Dropout(0.1),
                last,
            ]
        )

    def call(self, inputs: dict[str, tf.Tensor], training: bool = False) -> tf.Tensor:
        parts = [
            encoder(inputs[str(index)], training=training)
            for index, encoder in enumerate(self.encoders)
        ]
        joined = tf.concat(parts, axis=1)
        return self.wide(joined) + self.deep(joined, training=training)
