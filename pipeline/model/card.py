"""shardmill.json: what an exported model needs to know of its dataset, which may be long gone."""

import msgspec

from pipeline.dataset import job, json_file, storage
from pipeline.dataset.manifest import Feature, Label, Recipe, Splitting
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
