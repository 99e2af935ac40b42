#!/usr/bin/env python3
"""`shardmill preprocess`, in the checkout's own environment if it has one."""

import os
import sys
from pathlib import Path

installed = Path(__file__).resolve().parent / ".venv" / "bin" / "shardmill"
if installed.exists():
    os.execv(installed, [str(installed), "preprocess", *sys.argv[1:]])
os.execv(sys.executable, [sys.executable, "-P", "-m", "pipeline.cli", "preprocess", *sys.argv[1:]])
