"""Runs the installed command as a user does."""

import subprocess
import sys
from pathlib import Path

SHARDMILL = str(Path(sys.executable).with_name("shardmill"))


def shardmill(*args, status=0, **options):
    done = subprocess.run([SHARDMILL, *map(str, args)], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done
