"""`python -m trainer.task`: the same program on a laptop and on each machine of a cluster."""

import logging
from typing import Any

import click

from pipeline.dataset import job, json_file, storage
from pipeline.model.quiet import load_tensorflow
from trainer import command, plan, roles
from trainer.settings import Settings

log = logging.getLogger("trainer")

COUNT = click.IntRange(min=1)
POSITIVE = click.FloatRange(min=0, max=1e9, min_open=True)
SWITCH: dict[str, Any] = {"type": bool, "is_flag": False, "flag_value": True, "metavar": "[BOOL]"}
"""It may have a value, as it does when it comes from a config or a search."""


@click.command(context_settings=command.SETTINGS)
@click.option("--data", required=True, help="A dataset from `shardmill preprocess`.")
@click.option("--job_dir", required=True, help="For the results. A job found there is resumed.")
@click.option("--data_version", help="An earlier version of the dataset to train on.")
@click.option("--epochs", type=COUNT, help="At most this many.  [default: from the size]")
@click.option("--batch_size", type=COUNT, help="Over all devices.  [default: from the size]")
@click.option("--learning_rate", type=POSITIVE, help="At its peak.  [default: by the model]")
@click.option(
    "--backbone",
    metavar="PRESET|none",
    help=f"A KerasHub image backbone, or none for a small network from scratch.  [default: "
    f"{plan.DEFAULT_BACKBONE} below {plan.FEW_PHOTOS:,} images, else none]",
)
@click.option("--fine_tune", **SWITCH, default=None, help="Train the backbone too.")
@click.option("--require_gpu", **SWITCH, default=False, help="Stop at once if no GPU is usable.")
@click.option("--seed", type=click.IntRange(0, 2**31 - 1), help="[default: 0]")
@click.option("--checkpoint_steps", type=COUNT, default=Settings.checkpoint_steps)
@click.option("--checkpoint_seconds", type=POSITIVE, default=Settings.checkpoint_seconds)
@click.option(
    "--check",
    type=click.Choice(["job", "flags"]),
    is_flag=False,
    flag_value="job",
    help="Only check that the job could start. With `flags`, read nothing.",
)
def main(check: str | None, data: str, job_dir: str, **flags: Any) -> None:
    """Trains a model that suits the dataset, and exports its best epoch."""
    settings = Settings(storage.absolute(data), storage.absolute(job_dir), **flags)
    if check == "job":
        plan.make(settings)
    if check:
        return
    role = roles.from_environment()
    if role is None:
        log.info("The trainer all-reduces and evaluates by itself, so this task has no work.")
        return
    if not role.is_chief:
        log.setLevel(logging.WARNING)  # The chief reports the same figures.
    chosen = plan.make(settings)
    metrics = json_file.read(settings.path(job.METRICS_FILE), job.Metrics)
    has_trained = metrics and metrics.epochs >= chosen.epochs
    if has_trained and job.is_finished(settings.job_dir):
        log.info("The job in %s has already finished.", job_dir)
    else:
        if has_trained:
            log.info("The model of the job in %s is gone, so it is made again.", job_dir)
        load_tensorflow()
        from trainer.train import train

        metrics = train(settings, chosen, role)
    if metrics and role.is_chief:
        main_metric = job.MAIN_METRIC[metrics.task]
        for split, figures in ("eval", metrics.eval), ("test", metrics.test):
            if figures.num_examples:
                value = getattr(figures, main_metric)
                click.echo(f"{split}: {main_metric} {value:.4f} on {figures.num_examples:,}")
        click.echo(f"model: {storage.join(job_dir, job.MODEL)}")


if __name__ == "__main__":
    command.run(main, "shardmill train")
