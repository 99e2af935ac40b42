"""Datasets and jobs for the tests of training and prediction, made by the real commands."""

import json
import math
import re
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from pipeline.dataset import manifest
from pipeline.stages.run import preprocess
from pipeline.stages.settings import parse
from tests.commands import SHARDMILL

TRAINER = [sys.executable, "-P", "-m", "trainer.task"]
COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200)}


def dataset(source, output, **flags):
    sources = source if isinstance(source, list) else [source]
    preprocess(*parse({"input": list(map(str, sources)), "output": str(output), **flags}))
    return output


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_colours(folder, numbers, size=(20, 16), colours=COLOURS):
    """Noisy patches, in a folder for each colour."""
    for name, colour in colours.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in numbers:
            noise = np.random.default_rng([number, *colour]).integers(-25, 25, (*size[::-1], 3))
            Image.fromarray((noise + colour).astype(np.uint8)).save(folder / name / f"{number}.png")
    return folder


def train(data, job, *flags, status=0, program=TRAINER, **options):
    command = [*program, f"--data={data}", f"--job-dir={job}", *map(str, flags)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def metrics(job):
    return json.loads((job / "metrics.json").read_text())


def stored(data, split):
    """Each record of a split, read by TensorFlow, as a dict of lists."""
    described = manifest.load(str(data))
    compression = "GZIP" if described.compression == "gzip" else ""
    for record in tf.data.TFRecordDataset(described.shard_paths(str(data), split), compression):
        features = tf.train.Example.FromString(record.numpy()).features.feature
        yield {name: list(getattr(f, f.WhichOneof("kind")).value) for name, f in features.items()}


def as_raw(record):
    """A stored record of single values, as the JSON that it came from."""
    return {name: v.decode() if isinstance(v, bytes) else v for name, [v] in record.items()}


def assert_agrees(predictions, truths, figures):
    """These predictions give the confusion matrix and the loss that evaluation reported."""
    classes = figures["confusion_matrix"]["classes"]
    counts = [[0] * len(classes) for _ in classes]
    loss = 0
    for prediction, truth in zip(predictions, truths, strict=True):
        counts[classes.index(truth)][classes.index(prediction["label"])] += 1
        loss -= math.log(max(prediction["scores"][truth], 1e-7)) / len(truths)
    assert counts == figures["confusion_matrix"]["counts"]
    assert loss == pytest.approx(figures["loss"], abs=1e-3)


class Server:
    def __init__(self, address, process):
        self.address, self.process = address, process

    def ask(self, path, body=None):
        """The status and the JSON of the reply. A body that is not bytes is sent as JSON."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        try:
            with urllib.request.urlopen(self.address + path, data, timeout=300) as reply:
                return reply.status, json.load(reply)
        except urllib.error.HTTPError as error:
            return error.code, json.load(error)

    def predict(self, instances):
        status, reply = self.ask("/predict", {"instances": instances})
        assert status == 200, reply
        return reply["predictions"]


@contextmanager
def serving(*flags, **options):
    command = [SHARDMILL, "serve", "--port=0", *map(str, flags)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            line = process.stderr.readline()
            assert line.startswith("Listening"), line
            yield Server(re.search(r"http://[\d.:]+", line)[0], process)
        finally:
            process.terminate()
