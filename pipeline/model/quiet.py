"""Loads TensorFlow without its banners. Entry points call this before anything else imports it."""

import logging
import os

from pipeline import cusolver


def load_tensorflow() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Processes may share a GPU.
    os.environ["KERAS_BACKEND"] = "tensorflow"
    cusolver.preload()
    # Its libraries write to the descriptor as they load, before they read any setting.
    stderr = os.dup(2)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        import tensorflow
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    tensorflow.get_logger().setLevel(logging.ERROR)
    logging.getLogger("absl").disabled = True
