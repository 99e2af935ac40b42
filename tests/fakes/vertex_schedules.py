"""Vertex AI's schedules. `fire` really runs the commands of a schedule's pipeline."""

import itertools
import subprocess
from graphlib import TopologicalSorter

from google.cloud.aiplatform_v1 import Schedule

from tests.fakes.loopback import LOCATION, named, parsed, route, start_container


def steps(spec):
    """Each task of a compiled pipeline, with its container, in an order that may be run."""
    tasks = spec["root"]["dag"]["tasks"]
    order = TopologicalSorter({name: t.get("dependentTasks", []) for name, t in tasks.items()})
    for name in order.static_order():
        executor = spec["components"][tasks[name]["componentRef"]["name"]]["executorLabel"]
        yield tasks[name], spec["deploymentSpec"]["executors"][executor]["container"]


class Schedules:
    def __init__(self, folder):
        self.folder = folder
        self.all = {}
        self._ids = itertools.count(1)

    @route("GET", rf"/v1/{LOCATION}/schedules")
    def list(self, request):
        return {"schedules": named(self.all.values(), request)}

    @route("POST", rf"/v1/({LOCATION})/schedules")
    def create(self, request, parent):
        name = f"{parent}/schedules/{next(self._ids)}"
        self.all[name] = parsed(Schedule, request.json) | {"name": name, "state": "ACTIVE"}
        return self.all[name]

    @route("PATCH", rf"/v1/({LOCATION}/schedules/\d+)")
    def update(self, request, name):
        given = parsed(Schedule, request.json)
        self.all[name] |= {key: given[key] for key in request.query["updateMask"].split(",")}
        return self.all[name]

    @route("DELETE", rf"/v1/({LOCATION}/schedules/\d+)")
    def delete(self, request, name):
        del self.all[name]
        empty = {"@type": "type.googleapis.com/google.protobuf.Empty"}
        return {"name": f"{name}/operations/1", "done": True, "response": empty}

    def fire(self, name):
        """What each step printed."""
        spec = self.all[name]["createPipelineJobRequest"]["pipelineJob"]["pipelineSpec"]
        printed = []
        for _, container in steps(spec):
            command = container["command"] + container.get("args", [])
            folder = self.folder / str(next(self._ids))
            variables = {variable["name"]: variable["value"] for variable in container["env"]}
            process = start_container(command, folder, variables, stdout=subprocess.PIPE)
            printed.append(process.communicate()[0])
            assert process.returncode == 0, printed[-1]
        return printed
