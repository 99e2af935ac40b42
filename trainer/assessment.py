"""How an exported model does on a split, and where it goes most wrong."""

import heapq

import numpy as np
import tensorflow as tf

from pipeline.dataset import job
from pipeline.dataset.manifest import IMAGE, IMAGE_FILENAME
from pipeline.errors import Failure
from pipeline.inputs import images
from pipeline.model.answers import chosen
from pipeline.model.saved import Model
from trainer.data import Source, ragged_spec
from trainer.objective import Objective
from trainer.tally import Tally

MAX_MISTAKES = 24
THUMBNAIL_SIDE = 128
SHOWN_VALUES = 8
SHOWN_LETTERS = 300


def assess(model: Model, source: Source, split: str) -> tuple[job.Figures, list[job.Mistake]]:
    """Classes are matched by name. One that the model does not know counts as a mistake."""
    if reason := model.card.why_unfit(source.manifest):
        raise Failure(
            f"The model cannot be evaluated on {source.root}: {reason}. "
            "Train a new model on this dataset."
        )
    objective, known = Objective(source), model.card.label
    classes = list(dict.fromkeys(known.classes + source.label.classes))
    column = {name: index for index, name in enumerate(classes)}
    is_images = source.manifest.recipe.kind == "images"
    spec = objective.spec | ({IMAGE: tf.io.FixedLenFeature([], tf.string)} if is_images else {})

    def prepare(records: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        parsed = tf.io.parse_example(records, spec)
        return records, parsed.get(IMAGE, records), objective.targets(parsed)

    def widened(values: np.ndarray, names: list[str]) -> np.ndarray:
        if known.task == "regression":
            return values
        wide = np.zeros((len(values), len(classes)))
        wide[:, [column[name] for name in names]] = values
        return wide

    def named(row: np.ndarray) -> list[str]:
        if known.task == "regression":
            return [f"{row[0]:.6g}"]
        return [classes[index] for index in np.flatnonzero(chosen(known.task, row[None]))]

    tally = Tally(known.task, classes)
    worst: list[tuple[float, bytes, list[str], list[str]]] = []
    batches = source.records(split, model.card.batch_size).map(prepare).prefetch(2)
    for records, raw, stored in batches:
        targets = widened(stored.numpy(), source.label.classes)
        scores = widened(model.scores(raw), known.classes)
        losses = tally.add(targets, scores)
        floor = worst[-1][0] if len(worst) == MAX_MISTAKES else 0
        worst += [
            (float(losses[row]), records[row].numpy(), named(targets[row]), named(scores[row]))
            for row in np.argsort(-losses)[:MAX_MISTAKES]
            if losses[row] > floor
        ]
        worst = heapq.nlargest(MAX_MISTAKES, worst)
    mistakes = [
        job.Mistake(truth, predicted, loss, *_shown(source, record))
        for loss, record, truth, predicted in worst
    ]
    return tally.figures_by_class(), mistakes


def _shown(source: Source, record: bytes) -> tuple[dict[str, list], bytes | None]:
    features = source.manifest.features
    parsed = tf.io.parse_single_example(record, ragged_spec(features, features))
    values = {name: parsed[name][:SHOWN_VALUES].numpy().tolist() for name in features}
    picture = None
    if source.manifest.recipe.kind == "images":
        thumbnail = images.prepare(values[IMAGE][0], THUMBNAIL_SIDE).encoded
        picture = tf.io.encode_jpeg(tf.io.decode_image(thumbnail), quality=85).numpy()
        values = {IMAGE_FILENAME: values[IMAGE_FILENAME]}
    return {name: [_short(value) for value in row] for name, row in values.items()}, picture


def _short(value: bytes | float | int) -> str | float | int:
    if isinstance(value, bytes):
        return value.decode(errors="replace")[:SHOWN_LETTERS]
    return float(f"{value:.6g}") if isinstance(value, float) else value
