"""The one training loop, for any devices. Keras 3's own `fit` fails across machines."""

import itertools
import logging
import math
import signal
import threading
import time
from collections.abc import Callable

import keras
import tensorflow as tf

from pipeline.dataset import job
from pipeline.errors import Failure
from trainer.checkpoint import Checkpoint, State
from trainer.devices import Devices
from trainer.problem import Inputs, Problem
from trainer.progress import Progress
from trainer.settings import Settings
from trainer.tally import Tally

log = logging.getLogger(__name__)

WARMUP_SHARE = 0.05
CHECKPOINT_SHARE = 0.1
"""An epoch ends with a checkpoint, unless those would take more than this share of the time."""


def fit(settings: Settings, plan: job.Plan, problem: Problem, devices: Devices) -> Checkpoint:
    """Trains from the last checkpoint, if there is one, to the end."""
    is_chief = devices.role.is_chief
    replica_batch = math.ceil(plan.batch_size / devices.replicas)
    epoch_steps = math.ceil(problem.source.count("train") / (replica_batch * devices.replicas))
    network, optimizer = _build(problem, devices, plan.learning_rate, plan.epochs * epoch_steps)
    checkpoint = Checkpoint(settings.path(job.CHECKPOINTS), network, optimizer)
    state = checkpoint.state
    if state.step:
        log.info("Resuming from step %d, after epoch %d.", state.step, len(state.history))
    if _is_over(state, plan):
        return checkpoint

    shuffled = problem.batches("train", replica_batch, seed=plan.seed + state.step)
    # Unless told that it never ends, the workers ask one another before every batch.
    shuffled = shuffled.apply(tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY))
    batches = iter(devices.strategy.distribute_datasets_from_function(lambda _: shuffled))
    step = _training_step(problem, devices, network, optimizer)
    evaluate = _evaluation(problem, devices, network, replica_batch)
    logs = settings.path(job.LOGS) if is_chief else None
    progress = Progress(logs, problem.objective.label.task, plan, epoch_steps)
    terminated = threading.Event()
    handler = signal.signal(signal.SIGTERM, lambda *_: terminated.set())
    flags = tf.constant(0.0), tf.constant(1.0)
    saved, saving_took = time.monotonic(), 0.0

    while not _is_over(state, plan):
        started = time.monotonic()
        batch = next(batches)
        waited = time.monotonic() - started
        loss, should_stop = step(batch, flags[terminated.is_set()]).numpy().tolist()
        if not math.isfinite(loss):
            raise Failure(
                f"The loss became {loss} at step {state.step + 1}. Train in a new --job-dir with "
                f"a --learning_rate below {plan.learning_rate}. If you wrote the transform, "
                "check that it scales every number."
            )
        state.step += 1
        progress.step(state.step, loss, waited, time.monotonic() - started)
        ends_epoch = state.step >= (len(state.history) + 1) * epoch_steps
        if ends_epoch:
            state.history.append(progress.epoch(len(state.history) + 1, evaluate()))
            if state.best is state.history[-1]:
                checkpoint.best_weights = network.get_weights()
        unsaved = time.monotonic() - saved
        if is_chief and (
            should_stop
            or state.step % settings.checkpoint_steps == 0
            or unsaved > settings.checkpoint_seconds
            or (ends_epoch and (unsaved * CHECKPOINT_SHARE > saving_took or _is_over(state, plan)))
        ):
            started = time.monotonic()
            checkpoint.save()
            saved = time.monotonic()
            saving_took = saved - started
        if should_stop:
            progress.close()
            log.info("Stopped at step %d. The same command resumes.", state.step)
            raise SystemExit(128 + signal.SIGTERM)
    signal.signal(signal.SIGTERM, handler)
    progress.close()
    if len(state.history) < plan.epochs:
        log.info("Stopping early: the eval loss has been worse since epoch %d.", state.best.number)
    return checkpoint


def _is_over(state: State, plan: job.Plan) -> bool:
    done, patience = len(state.history), max(5, plan.epochs // 3)
    return done >= plan.epochs or (done > 0 and done - state.best.number >= patience)


def _build(
    problem: Problem, devices: Devices, peak_rate: float, steps: int
) -> tuple[keras.Model, keras.Optimizer]:
    precision = devices.precision if problem.is_heavy else "float32"
    warmup = int(steps * WARMUP_SHARE)
    rate = keras.optimizers.schedules.CosineDecay(
        peak_rate / (warmup + 1), steps - warmup, warmup_target=peak_rate, warmup_steps=warmup
    )
    keras.config.set_dtype_policy(precision)
    with devices.strategy.scope():
        network = problem.network()
        optimizer = keras.optimizers.Adam(rate)
        if precision == "mixed_float16":
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
        optimizer.build(network.trainable_variables)
    keras.config.set_dtype_policy("float32")
    return network, optimizer


def _training_step(
    problem: Problem, devices: Devices, network: keras.Model, optimizer: keras.Optimizer
) -> Callable[[object, tf.Tensor], tf.Tensor]:
    """The step gives the loss, and whether any worker was told to stop: all must stop together."""

    def on_replica(batch: tuple[Inputs, tf.Tensor], stop: tf.Tensor) -> tf.Tensor:
        inputs, targets = batch
        with tf.GradientTape() as tape:
            losses = problem.objective.losses(targets, network(inputs, training=True))
            loss = tf.reduce_mean(losses) / devices.replicas
            scaled = optimizer.scale_loss(loss)
        gradients = tape.gradient(scaled, network.trainable_variables, unconnected_gradients="zero")
        optimizer.apply([tf.convert_to_tensor(g) for g in gradients], network.trainable_variables)
        return tf.stack([loss, stop])

    @tf.function(jit_compile=devices.use_xla and problem.is_heavy, reduce_retracing=True)
    def step(batch: object, stop: tf.Tensor) -> tf.Tensor:
        return devices.strategy.reduce("SUM", devices.strategy.run(on_replica, (batch, stop)), None)

    return step


def _evaluation(
    problem: Problem, devices: Devices, network: keras.Model, batch_size: int
) -> Callable[[], job.Figures]:
    """Each worker scores its own part at its own pace; they meet once, to add up."""
    count = math.ceil(len(problem.source.span("eval", problem.part)) / batch_size)
    batches = iter(problem.batches("eval", batch_size).repeat())  # Starting one anew is slow.
    label = problem.objective.label

    @tf.function(input_signature=[batches.element_spec[0]])
    def score(inputs: Inputs) -> tf.Tensor:
        return problem.objective.scores(network(inputs, training=False))

    def evaluate() -> job.Figures:
        # Batch normalization keeps its statistics apart on each machine, but one model is scored.
        devices.average(network.non_trainable_weights)
        tally = Tally(label.task, label.classes)
        for inputs, targets in itertools.islice(batches, count):
            tally.add(targets.numpy(), score(inputs).numpy())
        tally.sums = devices.total(tally.sums)
        return tally.figures()

    return evaluate
