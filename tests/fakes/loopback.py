"""What the stand-ins for Google's servers share."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

LOCATION = r"projects/[^/]+/locations/[^/]+"


class LoopbackServer(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):  # Tests kill clients on purpose.
            super().handle_error(request, address)


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def free_ports(count):
    with ExitStack() as held:  # Until all are chosen, so that none is chosen twice.
        holders = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [holder.getsockname()[1] for holder in holders]


def parsed(message_type, body):
    """The body with enum names, once Google's own schema has accepted every field of it."""
    message = message_type.from_json(json.dumps(body))
    text = message_type.to_json(
        message, use_integers_for_enums=False, always_print_fields_with_no_presence=False
    )
    return json.loads(text)


def named(resources, request):
    """Those that the request's filter asks for. An unescaped quote in it is refused."""
    if not (found := re.fullmatch(r'display_name=("(?:[^"\\]|\\.)*")', request.query["filter"])):
        raise Refusal(400, "The provided filter is not valid.")
    return [resource for resource in resources if resource["displayName"] == json.loads(found[1])]


def start_container(command, folder, variables, **options):
    """Runs a container's command as a process, in an empty folder, with our `python` first."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    folder.mkdir(parents=True)
    return subprocess.Popen(
        command, cwd=folder, env={**os.environ, "PATH": path, **variables}, text=True, **options
    )


class Refusal(Exception):
    def __init__(self, status, message):
        self.status, self.body = status, {"error": {"code": status, "message": message}}


def route(method, pattern):
    """Marks a method that takes the request, then the pattern's groups, and returns JSON."""

    def mark(function):
        function.route = method, pattern
        return function

    return mark


class Request(NamedTuple):
    method: str
    path: str
    query: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class _ApiHandler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def serve(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, unquote(url.path), dict(parse_qsl(url.query)), body)
        self.server.requests.append(request)
        fault = self.server.next_fault(request)
        try:
            if isinstance(fault, Refusal):
                raise fault
            status, reply = 200, self.server.answer(request)
        except Refusal as refusal:
            status, reply = refusal.status, refusal.body
        if fault != "lose reply":
            data = json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve


class JsonApis(LoopbackServer):
    """Serves the routes of several services at one address."""

    def __init__(self, **services):
        super().__init__(_ApiHandler)
        vars(self).update(services)
        self.services = list(services.values())
        self.requests = []
        self._planned = []

    def fail(self, fault, method, path):
        """The next such request meets a `Refusal`, or "lose reply" after it has taken effect."""
        self._planned.append((fault, method, path))

    def next_fault(self, request):
        for planned in self._planned:
            fault, method, path = planned
            if method == request.method and path in request.path:
                self._planned.remove(planned)
                return fault
        return None

    def answer(self, request):
        for service in self.services:
            for function in vars(type(service)).values():
                method, pattern = getattr(function, "route", (None, ""))
                if method == request.method and (match := re.fullmatch(pattern, request.path)):
                    return function(service, request, *match.groups())
        raise Refusal(400, f"No stand-in for {request.method} {request.path}")

    def changes(self):
        """The requests that could have changed something."""
        return [request for request in self.requests if request.method != "GET"]
