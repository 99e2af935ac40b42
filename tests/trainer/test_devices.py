import ctypes
import json
from types import SimpleNamespace

import pytest
import tensorflow as tf

from pipeline.errors import BadSettings
from trainer import devices, roles
from trainer.roles import Role

CLUSTER = {"worker": ["w0:1", "w1:1"], "ps": ["p:1"], "master": ["m:1"]}
ALL = ("m:1", "w0:1", "w1:1")


@pytest.mark.parametrize(
    ("cluster", "task", "role"),
    [
        (CLUSTER, {"type": "master", "index": 0}, Role(ALL, 0)),
        (CLUSTER, {"type": "worker", "index": 1, "trial": "3"}, Role(ALL, 2)),
        (CLUSTER, {"type": "ps", "index": 0}, None),
        (CLUSTER, {"type": "evaluator", "index": 0}, None),
        ({"worker": ["w0:1", "w1:1"]}, {"type": "worker", "index": 0}, Role(ALL[1:], 0)),
        ({}, {}, Role()),
    ],
)
def test_roles(monkeypatch, cluster, task, role):
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": task, "job": {}}))
    assert roles.from_environment() == role


@pytest.mark.parametrize(
    "text", ["{", json.dumps({"cluster": CLUSTER, "task": {"type": "worker", "index": 2}})]
)
def test_a_bad_tf_config_is_refused(monkeypatch, text):
    monkeypatch.setenv("TF_CONFIG", text)
    with pytest.raises(BadSettings, match="TF_CONFIG"):
        roles.from_environment()


@pytest.mark.parametrize(
    ("has_cuda", "driver_status", "reason"),
    [
        (False, None, "a CPU-only build"),
        (True, None, "no NVIDIA driver"),
        (True, 100, "finds no device .CUDA error 100.. CUDA_VISIBLE_DEVICES is '-1'"),
        (True, 0, "libraries are missing"),
    ],
)
def test_why_there_is_no_gpu(monkeypatch, has_cuda, driver_status, reason):
    def load(_name):
        if driver_status is None:
            raise OSError
        return SimpleNamespace(cuInit=lambda _: driver_status)

    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: [])
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: has_cuda)
    monkeypatch.setattr(ctypes, "CDLL", load)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    with pytest.raises(devices.Failure, match=f"--require_gpu is set.*{reason}"):
        devices.Devices(Role(), require_gpu=True)
