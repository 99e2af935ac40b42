"""An exported model, loaded. Evaluation, prediction and the server all call it through here."""

import tempfile
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from pipeline.dataset import storage
from pipeline.errors import Failure
from pipeline.model import card


class Model:
    def __init__(self, folder: str) -> None:
        self.card = card.load(folder)
        if storage.is_remote(folder):  # Loading makes many small reads.
            self._copy = tempfile.TemporaryDirectory(prefix="shardmill-model-")
            storage.copy_tree(folder, self._copy.name)
        try:
            self._saved = tf.saved_model.load(
                self._copy.name if storage.is_remote(folder) else folder
            )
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
