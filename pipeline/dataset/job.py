"""What a training job's folder holds. The trainer writes it; reports and refreshes read it."""

from typing import TypeVar

import msgspec

from pipeline.dataset import storage
from pipeline.dataset.manifest import Task
from pipeline.errors import Failure

T = TypeVar("T")

MODEL = "model"
CHECKPOINTS = "checkpoints"
LOGS = "logs"
PLAN_FILE = "job.json"
REVIEW_FILE = "review.json"
METRICS_FILE = "metrics.json"
"""Written last: a job that has it is finished."""

MAIN_METRIC: dict[Task, str] = {
    "single_label": "accuracy",
    "multi_label": "micro_f1",
    "regression": "rmse",
}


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


def encode(value: msgspec.Struct) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def write(path: str, value: msgspec.Struct) -> None:
    storage.write(path, encode(value))


def read(path: str, kind: type[T]) -> T | None:
    """None if there is no such file."""
    try:
        return msgspec.json.decode(storage.read(path), type=kind)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except msgspec.DecodeError as error:
        raise Failure(f"{path} is damaged, or another tool's ({error}).") from None
