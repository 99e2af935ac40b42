"""Tells the user, and TensorBoard, how training goes."""

import logging
import time

import msgspec
import tensorflow as tf

from pipeline.dataset import job, storage
from pipeline.dataset.manifest import Task

log = logging.getLogger(__name__)

REPORT_SECONDS = 15
STARVED_SHARE = 0.3
"""A device that waits this share of the time is held back by its input."""


class Progress:
    def __init__(self, folder: str | None, task: Task, plan: job.Plan, epoch_steps: int) -> None:
        """With no `folder`, as on every worker but the chief, there are no TensorBoard logs."""
        self._writer = (
            tf.summary.create_file_writer(storage.for_tensorflow(folder))
            if folder
            else tf.summary.create_noop_writer()
        )
        self._metric = job.MAIN_METRIC[task]
        self._plan, self._epoch_steps = plan, epoch_steps
        self._reported = time.monotonic()
        self._is_warm = self._has_warned = False
        self._reset()

    def _reset(self) -> None:
        self._steps, self._loss, self._timed_steps, self._waited, self._spent = 0, 0.0, 0, 0.0, 0.0

    def step(self, number: int, loss: float, waited: float, spent: float) -> None:
        """`spent` is the whole step's seconds, of which `waited` went on getting the batch."""
        self._steps += 1
        self._loss += loss
        if self._is_warm or self._epoch_steps == 1:  # The first step builds the graph.
            self._timed_steps += 1
            self._waited += waited
            self._spent += spent
        self._is_warm = True
        if self._timed_steps and time.monotonic() - self._reported > REPORT_SECONDS:
            epoch, step = divmod(number - 1, self._epoch_steps)
            self._report(epoch + 1, f"step {step + 1:,}/{self._epoch_steps:,}")

    def epoch(self, number: int, figures: job.Figures) -> job.Epoch:
        epoch = job.Epoch(number, self._mean_loss, figures, self._rate, self._wait_share)
        value = getattr(figures, self._metric)
        self._report(number, f"eval loss {figures.loss:.4f}  {self._metric} {value:.4f}")
        with self._writer.as_default(step=number):
            tf.summary.scalar("train/loss", epoch.train_loss)
            tf.summary.scalar("train/examples_per_second", epoch.examples_per_second)
            tf.summary.scalar("train/input_wait_share", epoch.input_wait_share)
            for name, figure in msgspec.to_builtins(figures).items():
                tf.summary.scalar(f"eval/{name}", figure)
        self._reset()
        return epoch

    def close(self) -> None:
        self._writer.close()

    @property
    def _mean_loss(self) -> float:
        return self._loss / self._steps

    @property
    def _rate(self) -> float:
        return self._timed_steps * self._plan.batch_size / self._spent if self._spent else 0.0

    @property
    def _wait_share(self) -> float:
        return self._waited / self._spent if self._spent else 0.0

    def _report(self, epoch: int, news: str) -> None:
        log.info(
            f"epoch {epoch}/{self._plan.epochs}  loss {self._mean_loss:.4f}  {news}  "
            f"{self._rate:,.0f} examples/s  {self._wait_share:.0%} waiting for input"
        )
        self._reported = time.monotonic()
        if self._wait_share > STARVED_SHARE and self._spent > 2 and not self._has_warned:
            self._has_warned = True
            log.warning(
                "Warning: input is the bottleneck. Use a machine with more CPU cores, keep the "
                "data in the machine's region, or preprocess with a smaller --image_size."
            )
