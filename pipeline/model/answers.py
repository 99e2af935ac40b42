"""From a model's scores to its answers."""

import msgspec
import numpy as np

from pipeline.dataset.manifest import Label, Task
from pipeline.errors import BadRecord
from pipeline.model.items import Item

THRESHOLD = 0.5

_ZERO = b"0.0000000"
_HEADS = np.array([b"%.3f" % (n / 1000) for n in range(1001)])
_TAILS = np.array([b"%04d" % n for n in range(10_000)])


def chosen(task: Task, scores: np.ndarray) -> np.ndarray:
    """For each record and class, whether the model gives the one to the other."""
    if task == "multi_label":
        return scores >= THRESHOLD
    return np.arange(scores.shape[1]) == scores.argmax(axis=1, keepdims=True)


class Answers:
    """Writes the JSON members `label` and `scores`.

    Encoding each score as a Python float takes longer than a small model does to compute it. So
    all have seven decimals, and their digits are written over a template, a whole batch at once.
    """

    def __init__(self, label: Label) -> None:
        self._task = label.task
        self._names = np.array([msgspec.json.encode(name) for name in label.classes], object)
        members = [name + b":" + _ZERO for name in self._names]
        self._template = np.frombuffer(b",".join(members), np.uint8)
        ends = np.cumsum([len(member) + 1 for member in members], dtype=int) - 1
        self._columns = (ends[:, None] + np.arange(-len(_ZERO), 0)).ravel()

    def __call__(self, scores: np.ndarray) -> list[Item]:
        is_finite = np.isfinite(scores).all(axis=1)
        answers: list[Item] = [*self._members(np.where(is_finite[:, None], scores, 0))]
        for row in np.flatnonzero(~is_finite):
            answers[row] = BadRecord("the model's score is not a number; a value may be too large")
        return answers

    def _members(self, scores: np.ndarray) -> list[bytes]:
        """The label is a class, a list of classes, or a number, which has no scores."""
        if self._task == "regression":
            values = map(msgspec.json.encode, scores[:, 0].tolist())
            return [b'"label":%b,"scores":{}' % value for value in values]
        if self._task == "multi_label":
            labels = [b"[%b]" % b",".join(self._names[row]) for row in chosen(self._task, scores)]
        else:
            labels = self._names[scores.argmax(axis=1)].tolist()
        heads, tails = np.divmod(np.rint(scores * 1e7).astype(np.int32), len(_TAILS))
        digits = np.empty(scores.shape, [("head", _HEADS.dtype), ("tail", _TAILS.dtype)])
        digits["head"], digits["tail"] = _HEADS[heads], _TAILS[tails]
        rows = np.tile(self._template, (len(scores), 1))
        rows[:, self._columns] = digits.view(np.uint8)
        return [b'"label":%b,"scores":{%b}' % pair for pair in zip(labels, rows, strict=True)]
