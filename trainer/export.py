"""Writes the SavedModel, which takes raw input and needs nothing of the dataset."""

import keras
import numpy as np
import tensorflow as tf

from pipeline.dataset import job, json_file, storage
from pipeline.model import card
from trainer.problem import Problem


def export(problem: Problem, weights: list[np.ndarray], folder: str) -> None:
    dataset, label = problem.source.manifest, problem.objective.label
    described = card.Card(
        dataset.dataset_id,
        dataset.version,
        dataset.recipe,
        dataset.splitting,
        dataset.features,
        label,
        problem.features,
    )
    network = problem.network()  # In float32 and on one device, whatever it was trained with.
    network.set_weights(weights)

    def serve(raw: tf.Tensor) -> dict[str, tf.Tensor]:
        scores = problem.objective.scores(network(problem.from_raw(raw), training=False))
        if label.task != "single_label":
            return {"scores": scores}
        return {"scores": scores, "label": tf.gather(label.classes, tf.argmax(scores, axis=1))}

    module = tf.Module()
    module.parts = [
        [weight.value for weight in part.variables] if isinstance(part, keras.Layer) else part
        for part in (network, *problem.tracked)
    ]
    signature = tf.function(
        serve, input_signature=[tf.TensorSpec([None], tf.string, described.input_name)]
    )
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, folder, signature, options)
    json_file.write(storage.join(folder, job.CARD_FILE), described)
