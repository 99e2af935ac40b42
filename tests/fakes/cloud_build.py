"""Cloud Build. It checks and records a build, and runs none of it: there is no Docker here."""

from google.cloud.devtools.cloudbuild_v1 import Build

from tests.fakes.loopback import LOCATION, parsed, route


class CloudBuild:
    def __init__(self):
        self.all = []
        self.failing_step = None

    @route("POST", rf"/v1/({LOCATION})/builds")
    def create(self, request, parent):
        name = f"{parent}/builds/{len(self.all)}"
        build = parsed(Build, request.json) | {"name": name, "logUrl": "http://127.0.0.1/log"}
        self.all.append(build)
        kind = "type.googleapis.com/google.devtools.cloudbuild.v1.BuildOperationMetadata"
        return {"name": "operations/1", "metadata": {"@type": kind, "build": build}}

    @route("GET", rf"/v1/{LOCATION}/builds/(\d+)")
    def get(self, request, number):
        build = self.all[int(number)]
        if self.failing_step is None:
            return build | {"status": "SUCCESS"}
        build["steps"][self.failing_step]["status"] = "FAILURE"
        return build | {"status": "FAILURE"}
