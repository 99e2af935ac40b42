import json
import os
import sys
from pathlib import Path

from pipeline.errors import Failure
from pipeline.model.quiet import load_tensorflow
from pipeline.stages import quick_start

answers = os.dup(1)
os.dup2(2, 1)  # What the user's own code prints is no answer.
with quick_start.importing():
    load_tensorflow()
    from pipeline.stages.transform import analyze

failure = None
try:
    analyze.analyze(Path(json.loads(sys.stdin.buffer.readline())))
except Failure as error:
    failure = str(error)
os.write(answers, json.dumps(failure).encode())
os._exit(0)  # Everything is written, and unloading TensorFlow and Beam takes a second.
