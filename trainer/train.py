"""A training job, from top to bottom."""

import logging
import tempfile

import keras
import tensorflow as tf

from pipeline.dataset import job, json_file, manifest, storage
from pipeline.errors import Failure
from pipeline.model.saved import Model
from trainer import image_models, loop, plan
from trainer.assessment import assess
from trainer.checkpoint import Checkpoint
from trainer.data import Source
from trainer.devices import Devices
from trainer.export import export
from trainer.problem import Problem
from trainer.roles import Role
from trainer.row_model import Rows
from trainer.settings import Settings

log = logging.getLogger(__name__)


def train(settings: Settings, chosen: job.Plan, role: Role) -> job.Metrics | None:
    """Only the chief exports, and has metrics to return."""
    source = Source(settings.data, manifest.load(settings.data, chosen.data_version))
    for split in "train", "eval", "test":
        if source.count(split):
            source.check(split)
    devices = Devices(role, settings.require_gpu)
    keras.utils.set_random_seed(chosen.seed + role.rank)
    with source.damage_named():
        problem = _problem(source, chosen, role)
        plan.commit(settings, chosen)
        log.info(
            f"Training {problem.description}, on {devices.replicas} x {devices.name}: "
            f"{source.count('train'):,} records of version {chosen.data_version} in batches of "
            f"{chosen.batch_size}."
        )
        try:
            checkpoint = loop.fit(settings, chosen, problem, devices)
        except (tf.errors.UnavailableError, tf.errors.AbortedError) as error:
            raise Failure(
                "A worker or the storage stopped answering. The same command resumes from the "
                f"last checkpoint. TensorFlow says: {error.message.strip()[-300:]}"
            ) from None
        except tf.errors.ResourceExhaustedError:
            raise Failure(
                f"The device ran out of memory with batches of {chosen.batch_size}. "
                "Train in a new --job-dir with a smaller --batch_size."
            ) from None
        return _publish(settings, chosen, problem, checkpoint) if role.is_chief else None


def _problem(source: Source, chosen: job.Plan, role: Role) -> Problem:
    if source.manifest.recipe.kind == "json":
        return Rows(source, role.part)
    if chosen.backbone == "none":
        return image_models.FromScratch(source, role.part)
    kind = image_models.FineTuned if chosen.fine_tune else image_models.Frozen
    return kind(source, role.part, chosen.backbone)


def _publish(
    settings: Settings, chosen: job.Plan, problem: Problem, checkpoint: Checkpoint
) -> job.Metrics:
    """The figures come from the exported model, so they are the ones that its users will get."""
    source, state = problem.source, checkpoint.state
    log.info("Exporting and evaluating epoch %d, the best.", state.best.number)
    with tempfile.TemporaryDirectory(prefix="shardmill-export-") as folder:
        export(problem, checkpoint.best_weights, folder)
        model = Model(folder)
        on_eval, mistakes = assess(model, source, "eval")
        on_test = assess(model, source, "test")[0] if source.count("test") else job.Figures()
        storage.delete(settings.path(job.METRICS_FILE))
        storage.delete_tree(settings.path(job.MODEL))
        storage.copy_tree(folder, settings.path(job.MODEL))
    json_file.write(settings.path(job.REVIEW_FILE), job.Review(state.history, mistakes))
    metrics = job.Metrics(
        chosen.data_version, source.label.task, chosen.epochs, state.best.number, on_eval, on_test
    )
    json_file.write(settings.path(job.METRICS_FILE), metrics)
    return metrics
