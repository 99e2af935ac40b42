"""The devices that train, and how they share the work."""

import ctypes
import json
import logging
import os
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from pipeline.errors import Failure
from trainer.roles import Role

log = logging.getLogger(__name__)


class Devices:
    """Must be made before TensorFlow runs anything."""

    def __init__(self, role: Role, require_gpu: bool) -> None:
        self.role = role
        gpus = tf.config.list_physical_devices("GPU")
        if not gpus and require_gpu:
            raise Failure(f"--require_gpu is set, but no GPU is usable: {why_no_gpu()}")
        if not gpus and os.path.exists("/dev/nvidiactl"):
            log.warning("Warning: this machine's GPU is not used: %s", why_no_gpu())
        self.strategy = _strategy(role, "GPU" if gpus else "CPU")
        self.replicas = self.strategy.num_replicas_in_sync
        details = [tf.config.experimental.get_device_details(gpu) for gpu in gpus]
        self.name = details[0].get("device_name", "GPU") if gpus else "CPU"
        generation = min((d.get("compute_capability", (0,))[0] for d in details), default=0)
        self.precision = (
            "mixed_bfloat16"
            if generation >= 8
            else "mixed_float16"
            if generation == 7
            else "float32"
        )
        # Replicas meet in the middle of a step, which a compiled step cannot do.
        self.use_xla = bool(gpus) and self.replicas == 1
        self._sum = tf.function(self._sum_over_replicas)

    def total(self, values: np.ndarray) -> np.ndarray:
        """The sum over all machines, each of which must call this."""
        _, machines = self.role.part
        if machines == 1:
            return values
        return self._sum(tf.constant(values)).numpy() / (self.replicas // machines)

    def average(self, variables: Sequence[keras.Variable]) -> None:
        """Gives each variable its mean over all machines, each of which must call this."""
        _, machines = self.role.part
        if machines == 1 or not variables:
            return
        arrays = [variable.numpy() for variable in variables]
        means = self.total(np.concatenate(arrays, axis=None, dtype=np.float64)) / machines
        ends = np.cumsum([array.size for array in arrays])
        for variable, mean in zip(variables, np.split(means, ends[:-1]), strict=True):
            variable.assign(mean.reshape(variable.shape))

    def _sum_over_replicas(self, values: tf.Tensor) -> tf.Tensor:
        return self.strategy.reduce("SUM", self.strategy.run(tf.identity, (values,)), axis=None)


def _strategy(role: Role, kind: str) -> tf.distribute.Strategy:
    if len(role.addresses) > 1:
        # TensorFlow refuses `master`, and would wait for any parameter server that is named.
        os.environ["TF_CONFIG"] = json.dumps(
            {"cluster": {"worker": role.addresses}, "task": {"type": "worker", "index": role.rank}}
        )
        log.info("Waiting for all %d workers.", len(role.addresses))
        return tf.distribute.MultiWorkerMirroredStrategy()
    devices = tf.config.list_logical_devices(kind)
    if len(devices) > 1:
        return tf.distribute.MirroredStrategy([device.name for device in devices])
    return tf.distribute.get_strategy()


def why_no_gpu() -> str:
    if not tf.test.is_built_with_cuda():
        return "this TensorFlow is a CPU-only build. Install shardmill with its `gpu` extra."
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return (
            "there is no NVIDIA driver (libcuda.so.1 does not load). Install it; in a container, "
            "run with --gpus all; on Vertex AI, ask for an accelerator."
        )
    if status := driver.cuInit(0):
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        fix = "Check nvidia-smi." if visible is None else f"CUDA_VISIBLE_DEVICES is {visible!r}."
        return f"the NVIDIA driver finds no device (CUDA error {status}). {fix}"
    return (
        "the driver works, but CUDA's or cuDNN's libraries are missing. Install shardmill with its "
        "`gpu` extra. TF_CPP_MIN_LOG_LEVEL=0 TF_CPP_VMODULE=dso_loader=1 names the missing ones."
    )
