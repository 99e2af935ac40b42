"""Raw records and image files to what a model takes, by the code that made its dataset."""

import json
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from pipeline.dataset import examples
from pipeline.errors import BadRecord
from pipeline.inputs import paths
from pipeline.inputs.leaves import is_under
from pipeline.inputs.rows import FeatureReader
from pipeline.model.card import Card
from pipeline.model.items import Item, on_good


class Preparer:
    def __init__(self, card: Card) -> None:
        self._card = card
        if card.recipe.kind == "json":
            self._features = {name: card.features[name] for name in card.inputs}
            self._reader = FeatureReader(card.recipe, self._features)

    def __call__(self, items: Sequence[Item]) -> list[Item]:
        return on_good(self._records if self._card.recipe.kind == "json" else self._images, items)

    def _images(self, files: list[bytes]) -> Iterator[Item]:
        from pipeline.inputs import images  # OpenCV is slow to import.

        for data in files:
            try:
                yield images.prepare(data, self._card.recipe.image_size).encoded
            except BadRecord as fault:
                yield fault

    def _records(self, records: list[bytes]) -> list[Item]:
        batch, faults = self._reader.read(records)

        def encode(good: list[bytes]) -> list[Item]:
            encoded = examples.encode(batch).to_pylist()
            for row, reason in self._misfits(batch, good):
                encoded[row] = BadRecord(reason)
            return encoded

        marked = [BadRecord(faults[at]) if at in faults else it for at, it in enumerate(records)]
        return on_good(encode, marked)

    def _misfits(self, batch: pa.RecordBatch, records: list[bytes]) -> Iterator[tuple[int, str]]:
        """The rows for which the model would give an answer that means nothing."""
        is_empty = np.ones(len(batch), bool)
        for name, feature in self._features.items():
            lengths = batch[name].value_lengths().fill_null(0).to_numpy()
            is_empty &= lengths == 0
            if feature.type in ("int", "float") and (feature.length or 1) > 1:
                for row in np.flatnonzero((lengths > 0) & (lengths != feature.length)).tolist():
                    yield row, f"{name} has {lengths[row]} values, not {feature.length}"
        for row in np.flatnonzero(is_empty).tolist():
            if not any(map(self._is_known, json.loads(records[row].decode(errors="replace")))):
                yield row, f"it has none of the model's features: {self._card.inputs[:20]}"

    def _is_known(self, key: str) -> bool:
        """Whether the model takes anything from this top-level key of a record."""
        if chosen := self._card.recipe.paths:
            used = paths.needed(paths.parse(chosen[name]) for name in self._features)
            return used is None or key in used
        return any(is_under(name, [key]) for name in self._features)
