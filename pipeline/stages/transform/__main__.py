import os
import sys
from pathlib import Path

from pipeline.errors import Failure
from pipeline.stages.transform import FAILURE_FILE, analyze

work = Path(sys.argv[1])
try:
    analyze.analyze(work)
except Failure as failure:
    (work / FAILURE_FILE).write_text(str(failure), encoding="utf-8")
os._exit(0)  # Everything is written, and unloading TensorFlow and Beam takes a second.
