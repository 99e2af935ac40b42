"""Settles what a job does, once: a later run in the same folder carries on with the same plan."""

import dataclasses
import logging
import math

import msgspec

from pipeline.dataset import job, json_file, manifest, storage
from pipeline.dataset.manifest import Manifest
from pipeline.errors import BadSettings, Conflict, Failure
from trainer.settings import Settings

log = logging.getLogger(__name__)

DEFAULT_BACKBONE = "hf://facebook/dinov2-small"
FEW_PHOTOS = 10_000
"""Below this many, a network trained from scratch is far behind a pretrained one."""


def make(settings: Settings) -> job.Plan:
    """Writes nothing, so a run that fails at its start binds the folder to nothing."""
    earlier = json_file.read(settings.path(job.PLAN_FILE), job.Plan)
    dataset = manifest.load(settings.data, settings.data_version)
    if earlier is None:
        if storage.is_folder(settings.path(job.MODEL)):
            raise Failure(
                f"{settings.path(job.MODEL)} was not written by this trainer, which would replace "
                "it. Give a new --job-dir."
            )
        _check_trainable(settings.data, dataset)
        return _choose(settings, dataset)
    if earlier.dataset_id != dataset.dataset_id:
        raise Failure(
            f"{settings.job_dir} holds a job on another dataset than {settings.data}. "
            "Give a new --job-dir, or the --data that the job began with."
        )
    if settings.data_version:  # It may be only the number.
        settings = dataclasses.replace(settings, data_version=dataset.version)
    for name in "data_version", "batch_size", "learning_rate", "backbone", "fine_tune", "seed":
        asked, bound = getattr(settings, name), getattr(earlier, name)
        if asked not in (None, bound):
            raise BadSettings(
                f"The job in {settings.job_dir} began with --{name} {bound}, and cannot go on "
                f"with {asked}. Give a new --job-dir, or leave out the flag to resume."
            )
    if earlier.data_version != dataset.version:
        log.warning(
            f"Warning: this job stays on version {earlier.data_version}. "
            f"To train on {dataset.version}, give a new --job-dir."
        )
    return msgspec.structs.replace(earlier, epochs=settings.epochs or earlier.epochs)


def commit(settings: Settings, plan: job.Plan) -> None:
    """Binds the folder. Of several workers the first writes the plan, and the rest must agree."""
    path = settings.path(job.PLAN_FILE)
    found = storage.stat(path)
    try:
        if found is None or json_file.read(path, job.Plan) != plan:
            storage.swap(path, json_file.encode(plan), found.stamp if found else None)
    except Conflict:
        if json_file.read(path, job.Plan) != plan:
            raise Failure(
                f"Another run has just begun a different job in {settings.job_dir}. "
                "Give each job a --job-dir of its own."
            ) from None


def _check_trainable(root: str, dataset: Manifest) -> None:
    is_json = dataset.recipe.kind == "json"
    if dataset.label is None:
        fix = "--label NAME" if is_json else "a subfolder for each class, or a label CSV"
        raise Failure(f"{root} has no label to learn. Preprocess it again with {fix}.")
    for split in "train", "eval":
        if not dataset.shard_paths(root, split):
            raise Failure(
                f"The {split} split of {root} is empty, and training needs it. Preprocess more "
                f"records, or give {split} a larger share with --splits."
            )
    if is_json and dataset.transform is None:
        raise Failure(
            f"{root} has no transform to turn its features into numbers. "
            "Preprocess it again with --transform auto or --transform FILE.py."
        )


def _choose(settings: Settings, dataset: Manifest) -> job.Plan:
    count = dataset.splits["train"].num_records
    is_json = dataset.recipe.kind == "json"
    is_pretrained = not is_json and dataset.counts.written < FEW_PHOTOS
    backbone = settings.backbone or (
        DEFAULT_BACKBONE if is_pretrained or settings.fine_tune else "none"
    )
    if is_json and backbone != "none":
        raise BadSettings(f"--backbone and --fine_tune are for images; {settings.data} is JSON.")

    # The largest batch, the learning rate, and the steps, fewest epochs and most epochs to aim at.
    if is_json:
        largest, rate, steps, fewest, most = 1024, 3e-3, 1000, 10, 100
    elif backbone == "none":
        largest, rate, steps, fewest, most = 128, 4e-3, 2500, 8, 60
    elif settings.fine_tune:
        largest, rate, steps, fewest, most = 64, 3e-5, 500, 5, 10
    else:
        largest, rate, steps, fewest, most = 256, 1e-3, 1000, 20, 100
    batch_size = settings.batch_size or min(largest, 2 ** max(4, round(math.log2(count / 64))))
    epochs = min(most, max(fewest, round(steps / math.ceil(count / batch_size))))
    return job.Plan(
        dataset_id=dataset.dataset_id,
        data_version=dataset.version,
        backbone=backbone,
        fine_tune=bool(settings.fine_tune),
        epochs=settings.epochs or epochs,
        batch_size=batch_size,
        learning_rate=settings.learning_rate or rate,
        seed=settings.seed or 0,
    )
