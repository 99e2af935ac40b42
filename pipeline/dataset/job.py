"""What a training job's folder holds. The trainer writes it; reports and refreshes read it."""

import msgspec

from pipeline.dataset import storage
from pipeline.dataset.manifest import Task

MODEL = "model"
CARD_FILE = "shardmill.json"
"""In the model's folder."""
CHECKPOINTS = "checkpoints"
LOGS = "logs"
PLAN_FILE = "job.json"
REVIEW_FILE = "review.json"
METRICS_FILE = "metrics.json"
"""Written last, so it describes the model beside it."""

METRICS: dict[Task, tuple[str, ...]] = {
    "single_label": ("accuracy", "macro_f1"),
    "multi_label": ("micro_f1", "macro_f1", "precision_at_1", "accuracy"),
    "regression": ("rmse", "mae", "r2"),
}
"""The `Figures` that judge a model, besides its loss. The main one is first."""
MAIN_METRIC = {task: names[0] for task, names in METRICS.items()}
ALL_METRICS = sorted({name for names in METRICS.values() for name in names})
LOWER_IS_BETTER = ("loss", "rmse", "mae")


class Plan(msgspec.Struct, frozen=True):
    """What a job began with, and so what it resumes with."""

    dataset_id: str
    data_version: str
    backbone: str
    fine_tune: bool
    epochs: int
    batch_size: int
    learning_rate: float
    seed: int


class ClassFigures(msgspec.Struct):
    num_examples: int
    precision: float
    recall: float
    f1: float


class ConfusionMatrix(msgspec.Struct):
    classes: list[str]
    """With very many classes, only the commonest."""
    counts: list[list[int]]
    """A row for each true class, a column for each predicted one."""


class Figures(msgspec.Struct, omit_defaults=True):
    """How a model does on one split. A figure that does not suit the task is left out."""

    num_examples: int | None = None
    loss: float | None = None
    accuracy: float | None = None
    """With several labels, the share of records whose every label is right."""
    macro_f1: float | None = None
    micro_f1: float | None = None
    precision_at_1: float | None = None
    rmse: float | None = None
    mae: float | None = None
    r2: float | None = None
    per_class: dict[str, ClassFigures] | None = None
    confusion_matrix: ConfusionMatrix | None = None


class Metrics(msgspec.Struct):
    """The figures of the exported model."""

    dataset_version: str
    task: Task
    epochs: int
    """The most that the job was allowed."""
    best_epoch: int
    """The one that was exported, counting from 1."""
    eval: Figures
    test: Figures
    """Empty if the dataset has no test split."""


class Epoch(msgspec.Struct):
    number: int
    train_loss: float
    eval: Figures
    """Without the per-class figures."""
    examples_per_second: float
    input_wait_share: float


class Mistake(msgspec.Struct, omit_defaults=True):
    truth: list[str]
    """Class names, or one number as text."""
    predicted: list[str]
    loss: float
    values: dict[str, list[int | float | str]]
    """The record's features, with long text and lists cut short. Of an image, its file name."""
    picture: bytes | None = None
    """A small JPEG; base64 in the file."""


class Review(msgspec.Struct):
    """What the job's report shows besides the metrics."""

    history: list[Epoch]
    mistakes: list[Mistake]
    """From the eval split, the worst first."""


def is_model(folder: str) -> bool:
    names = CARD_FILE, "saved_model.pb", "variables/variables.index"
    return all(storage.stat(storage.join(folder, name)) for name in names)


def is_finished(folder: str) -> bool:
    """Whether all the results of the built-in trainer are there."""
    figures = (storage.stat(storage.join(folder, name)) for name in (METRICS_FILE, REVIEW_FILE))
    return all(figures) and is_model(storage.join(folder, MODEL))
