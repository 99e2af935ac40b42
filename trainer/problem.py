"""What the training loop needs from each kind of model."""

import abc
from typing import TypeAlias

import keras
import tensorflow as tf

from trainer.data import Source, prepared
from trainer.objective import Objective

Inputs: TypeAlias = tf.Tensor | dict[str, tf.Tensor | tf.RaggedTensor]


class Problem(abc.ABC):
    description: str
    features: list[str]
    """Those that the model reads."""
    is_heavy = False
    """Whether mixed precision and XLA pay off, as they do where pixels are trained on."""
    tracked: tuple[object, ...] = ()
    """What `from_raw` uses that has to be saved with the network."""

    def __init__(self, source: Source, part: tuple[int, int]) -> None:
        self.source = source
        self.part = part
        self.objective = Objective(source)

    @abc.abstractmethod
    def network(self) -> keras.Model:
        """A new one, with its weights built."""

    @abc.abstractmethod
    def from_raw(self, raw: tf.Tensor) -> Inputs:
        """The network's input for what the exported model takes: images or examples, as bytes."""

    @abc.abstractmethod
    def prepare(self, records: tf.Tensor, seed: tf.Tensor | None) -> tuple[Inputs, tf.Tensor]:
        """The network's input and the targets, for a batch of examples. A `seed` augments it."""

    def batches(self, split: str, size: int, seed: int | None = None) -> tf.data.Dataset:
        """This worker's part: once and in order, or with a `seed`, shuffled and without end."""
        training = seed is not None
        records = self.source.records(split, size, part=self.part, seed=seed, endless=training)
        return prepared(records, self.prepare, seed)

    def head(self) -> keras.layers.Dense:
        """It starts with no opinion, and its outputs are float32 under any precision."""
        bias = keras.initializers.Constant(self.objective.initial_bias)
        return keras.layers.Dense(
            self.objective.width, kernel_initializer="zeros", bias_initializer=bias, dtype="float32"
        )
