"""An exported model, loaded. Evaluation, prediction and the server all call it through here."""

import importlib
import re
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from pipeline.dataset import storage
from pipeline.errors import BadRecord, Failure
from pipeline.model import card
from pipeline.model.answers import Answers
from pipeline.model.items import Item, on_good


def load_graph(folder: str) -> Any:
    """A user's transform may use tensorflow-text, which is too slow to import just in case."""
    try:
        return tf.saved_model.load(folder)
    except (RuntimeError, FileNotFoundError) as error:
        if "Op type not registered" not in str(error):
            raise
    importlib.import_module("tensorflow_text")
    return tf.saved_model.load(folder)


class Model:
    def __init__(self, folder: str) -> None:
        self.card = card.load(folder)
        self._answers = Answers(self.card.label)
        if storage.is_remote(folder):  # Loading makes many small reads.
            self._copy = tempfile.TemporaryDirectory(prefix="shardmill-model-")
            storage.copy_tree(folder, self._copy.name)
        try:
            self._saved = load_graph(self._copy.name if storage.is_remote(folder) else folder)
        except (OSError, ValueError, RuntimeError, IndexError, tf.errors.OpError) as error:
            raise Failure(
                f"The model in {folder} does not load; a file of it may be missing or cut short. "
                f"Copy the whole folder again. TensorFlow says: {str(error).strip()[:300]}"
            ) from None
        self._serve = self._saved.signatures["serving_default"]

    def scores(self, inputs: Sequence[bytes] | tf.Tensor) -> np.ndarray:
        """A row for each encoded image or serialized example: probabilities, or one number."""
        batch = {self.card.input_name: tf.convert_to_tensor(inputs, tf.string)}
        return self._serve(**batch)["scores"].numpy()

    def answer(self, items: Sequence[Item]) -> list[Item]:
        """The members of a JSON object for each input. A bad record stays what it is."""
        size = self.card.batch_size
        batches = (items[start : start + size] for start in range(0, len(items), size))
        return [answer for batch in batches for answer in on_good(self._answer, batch)]

    def warm_up(self) -> None:
        """The first call optimises the graph, which takes longer than a request may."""
        is_json = self.card.recipe.kind == "json"
        self.answer([b"" if is_json else tf.io.encode_jpeg(tf.zeros([8, 8, 3], "uint8")).numpy()])

    def _answer(self, inputs: list[bytes]) -> Sequence[Item]:
        try:
            return self._answers(self.scores(inputs))
        except tf.errors.InvalidArgumentError as error:  # A user's transform may refuse a value.
            if len(inputs) == 1:
                return [BadRecord(f"the model refuses it: {gist(error.message)[:200]}")]
        middle = len(inputs) // 2
        return [*self._answer(inputs[:middle]), *self._answer(inputs[middle:])]


def gist(message: str) -> str:
    """Why a graph failed: after any stack traces, between the names of a function and a node."""
    line = message.partition("\n\t [[")[0].strip().rpartition("\n")[2]
    return re.sub(r"^{{function_node .*?}} ", "", line)
