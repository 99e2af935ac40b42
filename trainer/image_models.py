"""Models of images: from scratch, a backbone fine-tuned, or a backbone frozen."""

import logging
import tempfile
import time
from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf

from pipeline.dataset.manifest import IMAGE, IMAGE_HEIGHT, IMAGE_WIDTH
from trainer import backbone, pictures
from trainer.data import WHOLE, Source, prepared
from trainer.problem import Inputs, Problem
from trainer.progress import REPORT_SECONDS

log = logging.getLogger(__name__)

MAX_SCRATCH_SIDE = 112
HEAD_GAIN = 30.0
"""A new head has to learn faster than the pretrained layers below it may."""


class _Images(Problem):
    side: int

    def __init__(self, source: Source, part: tuple[int, int]) -> None:
        super().__init__(source, part)
        self.features = [IMAGE]

    def from_raw(self, raw: tf.Tensor) -> Inputs:
        return pictures.decode(raw, self.side)

    def prepare(self, records: tf.Tensor, seed: tf.Tensor | None) -> tuple[Inputs, tf.Tensor]:
        spec = self.objective.spec | {IMAGE: tf.io.FixedLenFeature([], tf.string)}
        parsed = tf.io.parse_example(records, spec)
        return pictures.decode(parsed[IMAGE], self.side, seed), self.objective.targets(parsed)


class FromScratch(_Images):
    is_heavy = True

    def __init__(self, source: Source, part: tuple[int, int]) -> None:
        super().__init__(source, part)
        spec = {name: tf.io.FixedLenFeature([], tf.int64) for name in (IMAGE_HEIGHT, IMAGE_WIDTH)}
        sizes = tf.io.parse_example(next(iter(source.records("train", 64))), spec)
        usual = int(np.median(np.minimum(sizes[IMAGE_HEIGHT], sizes[IMAGE_WIDTH])))
        if usual > pictures.THUMBNAIL_SIDE:
            usual -= usual // pictures.TRIM
        self.side = max(8, min(usual, MAX_SCRATCH_SIDE))
        self.description = f"a small convolutional network from scratch, at {self.side} px"

    def network(self) -> keras.Model:
        def convolution(filters: int, stride: int = 1) -> list[keras.Layer]:
            return [
                keras.layers.Conv2D(filters, 2 * stride + 1, stride, "same", use_bias=False),
                keras.layers.BatchNormalization(momentum=0.9),
                keras.layers.ReLU(),
            ]

        stride = 1 if self.side <= 40 else 2
        layers = [
            keras.Input((self.side, self.side, 3), dtype="uint8"),
            keras.layers.Rescaling(1 / 128, -1),
            *convolution(32, stride),
        ]
        side, filters = self.side // stride, 32
        while side >= 8:
            side, filters = side // 2, min(2 * filters, 256)
            layers += [keras.layers.MaxPool2D(), *convolution(filters), *convolution(filters)]
        layers += [keras.layers.MaxPool2D(), keras.layers.Flatten(), keras.layers.Dropout(0.2)]
        return keras.Sequential([*layers, self.head()])


class FineTuned(_Images):
    is_heavy = True

    def __init__(self, source: Source, part: tuple[int, int], preset: str) -> None:
        super().__init__(source, part)
        self._preset = preset
        self.side = backbone.load(preset).input_shape[1]
        self.description = f"{preset}, fine-tuned, at {self.side} px"

    def network(self) -> keras.Model:
        gain = keras.layers.Rescaling(HEAD_GAIN)
        return keras.Sequential([backbone.load(self._preset), gain, self.head()])


class Frozen(_Images):
    """Only the head is trained, on embeddings that are computed once and kept on local disk."""

    def __init__(self, source: Source, part: tuple[int, int], preset: str) -> None:
        super().__init__(source, part)
        self._backbone = backbone.load(preset)
        self._embed = tf.function(self._backbone, reduce_retracing=True)
        _, self.side, _, _ = self._backbone.input_shape
        _, self._width = self._backbone.output_shape
        self.tracked = (self._backbone,)
        self.description = f"a linear head on {preset}, frozen, at {self.side} px"

    def network(self) -> keras.Model:
        return keras.Sequential(
            [keras.Input([self._width]), keras.layers.Dropout(0.3), self.head()]
        )

    def from_raw(self, raw: tf.Tensor) -> Inputs:
        return self._backbone(super().from_raw(raw))

    def batches(self, split: str, size: int, seed: int | None = None) -> tf.data.Dataset:
        is_idle = seed is not None and not self.source.span(split, self.part)
        table = self._table(split, WHOLE if is_idle else self.part)
        indices = tf.data.Dataset.range(len(table))
        if seed is not None:
            indices = indices.shuffle(len(table), seed).repeat()

        def look_up(batch: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            rows = tf.numpy_function(table.__getitem__, [batch], tf.float32)
            rows = tf.ensure_shape(rows, [None, table.shape[1]])
            return rows[:, : self._width], rows[:, self._width :]

        return indices.batch(size).map(look_up).prefetch(2)

    def _table(self, split: str, part: tuple[int, int]) -> np.ndarray:
        """A row for each picture: its embedding, then its targets."""
        count = len(self.source.span(split, part))
        shape = max(1, count), self._width + self.objective.width  # A mapping cannot be empty.
        with tempfile.TemporaryFile() as file:
            table = np.memmap(file, np.float32, "w+", shape=shape)[:count]
        log.info("Computing the embeddings of %s %s images, once.", f"{count:,}", split)
        done, reported = 0, time.monotonic()
        for rows in self._embedded(split, part):
            table[done : done + len(rows)] = rows
            done += len(rows)
            if time.monotonic() - reported > REPORT_SECONDS:
                log.info("  %s of %s", f"{done:,}", f"{count:,}")
                reported = time.monotonic()
        return table

    def _embedded(self, split: str, part: tuple[int, int]) -> Iterator[np.ndarray]:
        records = self.source.records(split, 16, part=part)
        for pixels, targets in prepared(records, self.prepare):
            yield np.concatenate([self._embed(pixels), targets], axis=1)
