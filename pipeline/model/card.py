"""shardmill.json: what an exported model needs to know of its dataset, which may be long gone."""

import json
import math

import msgspec

from pipeline.dataset import job, json_file, storage
from pipeline.dataset.manifest import Feature, Label, Manifest, Recipe, Splitting
from pipeline.errors import Failure


class Card(msgspec.Struct):
    dataset_id: str
    dataset_version: str
    recipe: Recipe
    splitting: Splitting
    features: dict[str, Feature]
    label: Label
    inputs: list[str]
    """The features that the model reads."""

    @property
    def input_name(self) -> str:
        """Of the one input of the SavedModel's signature: a batch of byte strings."""
        return "image_bytes" if self.recipe.kind == "images" else "examples"

    @property
    def batch_size(self) -> int:
        """Records in one call: enough to hide its fixed cost, few enough to stay in memory."""
        if self.recipe.kind == "images":
            return 32
        return max(32, min(2048, 1_000_000 // max(1, len(self.label.classes))))

    def why_unfit(self, dataset: Manifest) -> str | None:
        """What keeps the dataset's records from being those that this model learned to read."""
        mine, theirs, label = self.recipe, dataset.recipe, dataset.label
        aspects: list[tuple[str, object, object]] = [
            ("the kind of input", mine.kind, theirs.kind),
            ("the label", self.label.name, label and label.name),
            ("the task", self.label.task, label and label.task),
        ]
        for name in filter(self.features.__contains__, self.inputs):
            found = dataset.features.get(name)
            aspects += [(f"the type of {name!r}", self.features[name].type, found and found.type)]
        for name in self.label.name, *self.inputs:
            aspects += [(f"the path of {name!r}", _path(mine, name), _path(theirs, name))]
        if 0 < theirs.image_size < (mine.image_size or math.inf):  # It can shrink, but not enlarge.
            aspects += [("the image size", mine.image_size, theirs.image_size)]
        for what, learned, now in aspects:
            if learned != now:
                return f"{what} changed from {learned} to {now or 'none'}"
        return None


def _path(recipe: Recipe, name: str) -> str:
    """The same whether the field was inferred, named or spelled out."""
    path = recipe.paths.get(name, name)
    return name if path == json.dumps(name) else path


def load(folder: str) -> Card:
    card = json_file.read(storage.join(folder, job.CARD_FILE), Card)
    if card is None:
        inner = storage.join(folder, job.MODEL)
        is_job = storage.stat(storage.join(inner, job.CARD_FILE))
        raise Failure(
            f"{folder} is not a shardmill model: it has no {job.CARD_FILE}. "
            + (f"Did you mean {inner}?" if is_job else "Give JOB/model of a finished training job.")
        )
    return card
