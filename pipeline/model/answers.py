"""From a model's scores to its answers."""

from typing import Any

import numpy as np

from pipeline.dataset.manifest import Label, Task

THRESHOLD = 0.5


def chosen(task: Task, scores: np.ndarray) -> np.ndarray:
    """For each record and class, whether the model gives the one to the other."""
    if task == "multi_label":
        return scores >= THRESHOLD
    return np.arange(scores.shape[1]) == scores.argmax(axis=1, keepdims=True)


def answers(label: Label, scores: np.ndarray) -> list[dict[str, Any]]:
    """`label` is a class, a list of classes, or a number. `scores` has each class's probability."""
    if label.task == "regression":
        return [{"label": value, "scores": {}} for value in scores[:, 0].tolist()]
    names = np.array(label.classes, object)
    if label.task == "multi_label":
        labels = [names[row].tolist() for row in chosen(label.task, scores)]
    else:
        labels = names[scores.argmax(axis=1)].tolist()
    rows = scores.astype(np.float64).round(7).tolist()
    return [
        {"label": name, "scores": dict(zip(label.classes, row, strict=True))}
        for name, row in zip(labels, rows, strict=True)
    ]
