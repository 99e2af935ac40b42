"""Runs a staged pipeline.pb on Beam's portable runner, with two worker processes."""

import os
import sys
from pathlib import Path

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability import python_urns
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner, worker_handlers

# After a failure a worker may never exit, and Beam would wait for it. The service kills them.
worker_handlers.SubprocessSdkWorkerHandler.stop_worker = lambda handler: None

pipeline = beam_runner_api_pb2.Pipeline.FromString(Path(sys.argv[1]).read_bytes())
for environment in pipeline.components.environments.values():
    environment.urn = python_urns.SUBPROCESS_SDK
    environment.payload = f"{sys.executable} -m apache_beam.runners.worker.sdk_worker_main".encode()
    del environment.dependencies[:]
try:
    options = PipelineOptions([])
    runner = FnApiRunner()
    runner._num_workers = 2
    runner.run_via_runner_api(pipeline, options)
except Exception as error:
    print(f"Error message from worker: {error}", flush=True)
    os._exit(1)
os._exit(0)
