"""`python -m benchmarks.baselines.expert_beam DUMP.bz2 OUTPUT`: unpack on all cores, then Beam."""

import os
import shutil
import subprocess
import sys
import tempfile

import indexed_bzip2

from benchmarks.baselines import stock_beam


def main(dump: str, output: str) -> None:
    with tempfile.TemporaryDirectory(dir=os.path.dirname(output)) as parts:
        command = ["split", "-C", "64m", "-", f"{parts}/part-"]
        with (
            indexed_bzip2.open(dump, parallelization=len(os.sched_getaffinity(0))) as text,
            subprocess.Popen(command, stdin=subprocess.PIPE) as split,
        ):
            assert split.stdin
            shutil.copyfileobj(text, split.stdin, 1 << 20)
        stock_beam.main("entity", f"{parts}/part-*", output, "orjson")


if __name__ == "__main__":
    main(*sys.argv[1:])
