"""gcp-storage-emulator, with what it lacks: preconditions, paging, faults, latency, concurrency.

Objects are the plain files of a folder, so what TensorFlow or a test writes there is an object too.
Run as `python -m tests.fakes.storage FOLDER LATENCY_SECONDS`, it prints its address and serves.
"""

import gzip
import json
import os
import random
import re
import sys
import threading
import time
import uuid
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path

from gcp_storage_emulator import server
from gcp_storage_emulator.exceptions import NotFound
from gcp_storage_emulator.handlers import buckets, objects
from gcp_storage_emulator.storage import Storage

from tests.fakes.loopback import LoopbackServer

BUCKET = "bucket"
# The emulator's own patterns leave out objects whose names end in a slash.
ROUTES = [(re.compile(path.replace(".*[^/]+", ".+")), verbs) for path, verbs in server.HANDLERS]


class FolderStorage(Storage):
    """Buckets and unfinished uploads stay in the emulator's memory; objects are files."""

    def __init__(self, folder):
        super().__init__(use_memory_fs=True)
        self.folder = folder
        self.uploaded = {}
        self.folder_markers = set()

    def _write_config_to_file(self):
        """The emulator would rewrite all its metadata at every request."""

    def create_bucket(self, bucket, resource):
        (self.folder / bucket).mkdir(exist_ok=True)
        return super().create_bucket(bucket, resource)

    def get_file_obj(self, bucket, name):
        resource = {"bucket": bucket, "name": name, "size": "0", "generation": "1"}
        path = f"{self.folder}/{bucket}/{name}"
        if (bucket, name) in self.folder_markers:
            return resource
        if not os.path.isfile(path):
            raise NotFound
        status = os.stat(path)
        resource |= {"size": str(status.st_size), "generation": str(status.st_mtime_ns)}
        return self.uploaded.get((path, status.st_mtime_ns), {}) | resource

    def get_file(self, bucket, name, show_error=True):
        if bucket.startswith("_"):
            return super().get_file(bucket, name, show_error)
        self.get_file_obj(bucket, name)
        return (self.folder / bucket / name).read_bytes()

    def create_file(self, bucket, name, content, resource, upload_id=None):
        if bucket not in self.buckets:
            raise NotFound
        if name.endswith("/"):
            self.folder_markers.add((bucket, name))
            return
        path, partial_path = self.folder / bucket / name, self.folder / uuid.uuid4().hex
        generation = time.time_ns()
        partial_path.write_bytes(content)
        os.utime(partial_path, ns=(generation, generation))
        os.renames(partial_path, path)
        resource["generation"] = str(generation)
        self.uploaded[str(path), generation] = resource

    def delete_file(self, bucket, name):
        self.get_file_obj(bucket, name)
        if name.endswith("/"):
            self.folder_markers.remove((bucket, name))
            return
        (self.folder / bucket / name).unlink()
        with suppress(OSError):
            for parent in Path(name).parents[:-1]:
                (self.folder / bucket / parent).rmdir()

    def names(self, bucket, prefix):
        if bucket not in self.buckets:
            raise NotFound
        root = f"{self.folder}/{bucket}/"
        found = [name for owner, name in self.folder_markers if owner == bucket]
        for parent, _, files in os.walk(root + prefix.rpartition("/")[0]):
            found += [os.path.join(parent, file).removeprefix(root) for file in files]
        return [name for name in found if name.startswith(prefix)]


def _query(request, name, default=None):
    return request.query.get(name, [default])[0]


def _refuse(response, status, message):
    response.status = HTTPStatus(status)
    response.json({"error": {"code": status, "message": message}})


class Handler(server.RequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def log_message(self, *args):
        pass

    def serve(self):
        emulator = self.server
        request, response = server.Request(self, self.command), server.Response(self)
        self.read_body(request)
        time.sleep(emulator.latency)
        with emulator.lock:
            emulator.requests.append((self.command, self.path))
            fault = emulator.next_fault(request)
            if isinstance(fault, int):
                _refuse(response, fault, emulator.refusal)
            else:
                try:
                    self.route(request, response)
                except (NotFound, FileNotFoundError):
                    _refuse(response, 404, "No such object")
        if fault == "lose reply":
            self.close_connection = True
            return
        if fault == "flip a bit":
            response.write_file(bytes([response._content[0] ^ 1]) + response._content[1:])
        response.close()

    do_GET = do_POST = do_PUT = do_DELETE = do_PATCH = serve

    def read_body(self, request):
        """At once, as a refusal must not leave it on the socket."""
        if _query(request, "uploadType") != "multipart":
            return request.data
        # The emulator would parse it as mail, which takes more CPU than the client being tested.
        body = self.rfile.read(int(self.headers["Content-Length"]))
        parts = body.split(b"\r\n--" + self.headers.get_boundary().encode())
        meta, content = (part.partition(b"\r\n\r\n")[2] for part in parts[:2])
        request._data = {"meta": json.loads(meta), "content": content, "content-type": None}
        return request.data

    def route(self, request, response):
        for pattern, handlers in ROUTES:
            if match := pattern.fullmatch(request.path):
                request.set_match(match)
                handler = handlers[request.method]
                break
        if not self.meets_precondition(request):
            return _refuse(response, 412, "At least one of the pre-conditions did not hold.")
        better = {objects.ls: self.list_a_page, objects.download: self.download}
        if handler is objects.upload_partial:
            return self.upload_a_chunk(request, response)
        return better.get(handler, handler)(request, response, self.storage)

    def meets_precondition(self, request):
        if (wanted := _query(request, "ifGenerationMatch")) is None:
            return True
        name = request.params.get("object_id") or _query(request, "name")
        name = name or request.data.get("meta", request.data)["name"]
        try:
            current = self.storage.get_file_obj(request.params["bucket_name"], name)
        except NotFound:
            return wanted == "0" or request.method == "GET"
        return wanted == current["generation"]

    def upload_a_chunk(self, request, response):
        """The service ignores bytes that it already has, so a chunk may be sent twice."""
        chunk = _query(request, "upload_id"), request.get_header("Content-Range")
        if chunk not in self.server.chunk_replies:
            objects.upload_partial(request, response, self.storage)
            self.server.chunk_replies[chunk] = response
        first = self.server.chunk_replies[chunk]
        response.status, response._headers = first.status, first._headers
        response._content = first._content

    def list_a_page(self, request, response, storage):
        bucket, prefix = request.params["bucket_name"], _query(request, "prefix", "")
        names = set(storage.names(bucket, prefix))
        if _query(request, "delimiter"):
            names = {prefix + "".join(n.removeprefix(prefix).partition("/")[:2]) for n in names}
        names = sorted(name for name in names if name > _query(request, "pageToken", ""))
        page = names[: min(self.server.page_size, int(_query(request, "maxResults", 1000)))]
        folders = [n for n in page if _query(request, "delimiter") and n[len(prefix) :][-1:] == "/"]
        items = []
        for name in page:
            with suppress(NotFound, FileNotFoundError):  # TensorFlow takes no lock to remove files.
                items += [] if name in folders else [storage.get_file_obj(bucket, name)]
        more = {"nextPageToken": page[-1]} if len(page) < len(names) else {}
        response.json({"items": items, "prefixes": folders, **more})

    def download(self, request, response, storage):
        key = request.params["bucket_name"], request.params["object_id"]
        resource = storage.get_file_obj(*key)
        size, headers = int(resource["size"]), self.headers
        with open(storage.folder.joinpath(*key), "rb") as file:
            if resource.get("contentEncoding") == "gzip":
                if "gzip" not in headers.get("Accept-Encoding", ""):
                    return response.write_file(gzip.decompress(file.read()))
                response["Content-Encoding"] = "gzip"
            if "Range" not in headers:
                content = file.read()
                response["X-Goog-Hash"] = f"crc32c={objects._crc32c(content)}"
                return response.write_file(content)
            first, last = headers["Range"].removeprefix("bytes=").split("-")
            start, end = int(first), min(size, int(last or size) + 1)
            if start >= size:
                return _refuse(response, 416, "The requested range cannot be satisfied.")
            response.status = HTTPStatus.PARTIAL_CONTENT
            response["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
            return response.write_file(os.pread(file.fileno(), end - start, start))


class StorageEmulator(LoopbackServer):
    """A fault is an HTTP status to refuse with, "lose reply" (after acting) or "flip a bit"."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.lock = threading.Lock()
        self.chunk_replies = {}
        storage = FolderStorage(self.folder)
        buckets.create_bucket(BUCKET, storage)
        self.reset()
        super().__init__(partial(Handler, storage))

    def reset(self):
        self.latency = 0
        self.page_size = 1000
        self.refusal = "The emulator was told to refuse."
        self.requests = []
        self.fail_at_random(0)
        self._planned = []

    @property
    def environment(self):
        return {"STORAGE_EMULATOR_HOST": self.url, "SHARDMILL_EMULATOR_FOLDER": str(self.folder)}

    def local(self, path):
        """The file or folder behind a gs:// path."""
        return self.folder / path.removeprefix("gs://")

    def fail(self, *faults, method=None, path=""):
        """The next requests with this method, and this text in their URL, meet these faults."""
        self._planned += [(fault, method, path) for fault in faults]

    def fail_at_random(self, rate, seed=0):
        """This share of all requests meets a fault that a client should get over."""
        self._rate, self._random = rate, random.Random(seed)

    def next_fault(self, request):
        for planned in self._planned:
            fault, method, path = planned
            if method in (None, request.method) and path in request.full_url:
                self._planned.remove(planned)
                return fault
        if self._random.random() < self._rate:
            return self._random.choice([429, 500, 503, "lose reply"])
        return None


if __name__ == "__main__":
    with StorageEmulator(sys.argv[1]) as emulator:
        emulator.latency = float(sys.argv[2])
        print(emulator.url, flush=True)
        sys.stdin.read()
