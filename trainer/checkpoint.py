"""All that a job needs to carry on, in one file that is replaced whole or not at all."""

import io
import zipfile

import keras
import msgspec
import numpy as np

from pipeline.dataset import job, storage
from pipeline.errors import Failure

FILE_NAME = "latest.npz"


class State(msgspec.Struct):
    step: int = 0
    history: list[job.Epoch] = []

    @property
    def best(self) -> job.Epoch:
        """The last epoch whose eval loss is the lowest, give or take one record's worth.

        On a small split, a half-trained network can have the very lowest by luck.
        """
        losses = [epoch.eval.loss or 0.0 for epoch in self.history]
        figures, least = self.history[0].eval, min(losses)
        one_record = 1.0 if figures.rmse is None else least  # A squared error has a unit.
        limit = least + one_record / (figures.num_examples or 1)
        return self.history[max(at for at, loss in enumerate(losses) if loss <= limit)]


class Checkpoint:
    def __init__(self, folder: str, network: keras.Model, optimizer: keras.Optimizer) -> None:
        """Restores the variables, if the folder has a checkpoint."""
        self._path = storage.join(folder, FILE_NAME)
        self._variables = [*network.weights, *optimizer.variables]
        self.state = State()
        self.best_weights: list[np.ndarray] = []
        if storage.stat(self._path):
            self._restore()

    def save(self) -> None:
        state = np.frombuffer(msgspec.json.encode(self.state), np.uint8)
        current = [variable.numpy() for variable in self._variables]
        buffer = io.BytesIO()  # An archive is written with seeks, which Cloud Storage lacks.
        np.savez(buffer, state, *current, *self.best_weights)
        storage.write(self._path, buffer.getvalue())

    def _restore(self) -> None:
        try:
            state, *arrays = np.load(io.BytesIO(storage.read(self._path))).values()
            self.state = msgspec.json.decode(state.tobytes(), type=State)
            count = len(self._variables)
            for variable, array in zip(self._variables, arrays[:count], strict=True):
                variable.assign(array)
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise Failure(
                f"The checkpoint {self._path} is damaged, or from other hardware ({error}). "
                "Delete it to train from the start."
            ) from None
        self.best_weights = arrays[count:]
