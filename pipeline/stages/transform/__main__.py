import gc
import os
import sys
from pathlib import Path

from pipeline.errors import Failure
from pipeline.stages.transform import FAILURE_FILE

gc.disable()  # Collecting among the millions of objects that the imports make would find nothing.
from pipeline.stages.transform import analyze  # noqa: E402

gc.freeze()
gc.enable()

work = Path(sys.argv[1])
try:
    analyze.analyze(work)
except Failure as failure:
    (work / FAILURE_FILE).write_text(str(failure), encoding="utf-8")
os._exit(0)  # Everything is written, and unloading TensorFlow and Beam takes a second.
