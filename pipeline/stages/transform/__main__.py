import json
import os
import sys
from pathlib import Path

from pipeline.errors import Failure
from pipeline.model.quiet import load_tensorflow
from pipeline.stages import quick_start

answers = os.dup(1)
os.dup2(2, 1)  # What the user's own code prints is no answer.
os.environ["TF_USE_LEGACY_KERAS"] = "1"  # tensorflow-transform says so once Keras 3 has loaded.
with quick_start.importing():
    load_tensorflow()
    import apache_beam.io.gcp.pubsub  # noqa: F401  # Any `Write` would load it, with its client.

    from pipeline.stages.transform import analyze

failure = None
try:
    analyze.analyze(Path(json.loads(sys.stdin.buffer.readline())))
except Failure as error:
    failure = str(error)
os.write(answers, json.dumps(failure).encode())
os._exit(0)  # Everything is written, and unloading TensorFlow and Beam takes a second.
