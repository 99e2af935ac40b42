"""Storage in Google Cloud Storage."""

import base64
import errno
import io
import os
import re
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any, BinaryIO, cast
from urllib.parse import quote

import google.cloud.storage as gcs
import google_crc32c
import requests
import urllib3
from google.api_core.exceptions import Forbidden, GoogleAPICallError, RetryError, from_http_status
from google.auth.exceptions import GoogleAuthError
from google.auth.transport.requests import Request
from google.auth.transport.urllib3 import AuthorizedHttp
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse
from google.cloud.storage.fileio import BlobWriter
from google.cloud.storage.retry import DEFAULT_RETRY

from pipeline.dataset.storage.access import NotSignedIn, account_in, grant_bucket
from pipeline.dataset.storage.backend import Entry
from pipeline.errors import BadSettings, Conflict, Failure

UPLOAD_CHUNK_BYTES = 8 << 20
"""The most that the client sends in one request, without opening an upload session."""

TIMEOUT_SECONDS = 60
RETRY = DEFAULT_RETRY.with_delay(initial=0.2, maximum=30)
"""Covers 408, 429, 5xx and broken connections, for two minutes."""

_PATH = re.compile(r"gs://([a-z0-9](?:[-_.a-z0-9]*[a-z0-9])?)(?:/(.*))?", re.DOTALL)


def split(path: str) -> tuple[str, str]:
    """The bucket and the object's name."""
    if not (match := _PATH.fullmatch(path)):
        raise BadSettings(
            f"{path} does not name a bucket. Write gs://BUCKET/PATH; a bucket's name has only "
            "lower-case letters, digits, '-', '_' and '.'."
        )
    return match[1], match[2] or ""


def _explain(path: str, status: int | None, reason: str) -> Exception:
    match status:
        case HTTPStatus.NOT_FOUND:
            return FileNotFoundError(errno.ENOENT, "No such object or bucket", path)
        case HTTPStatus.PRECONDITION_FAILED:
            return Conflict(f"{path} has changed since it was listed.")
        case HTTPStatus.UNAUTHORIZED:
            return NotSignedIn(reason)
        case HTTPStatus.FORBIDDEN:
            fix = grant_bucket(split(path)[0], account_in(reason))
            return PermissionError(f"Access to {path} was denied: {reason}\nGrant it with: {fix}")
    return Failure(f"Cloud Storage refused a request for {path}: {reason}")


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except GoogleAPICallError as error:
        raise _explain(path, error.code, error.message) from None
    except InvalidResponse as error:
        raise _explain(path, error.response.status_code, error.response.text) from None
    except RetryError as error:
        raise Failure(
            f"Cloud Storage kept failing for {path} ({error.cause}). Check the network, then run "
            "the command again."
        ) from None
    except DataCorruption:
        raise Failure(f"{path} was damaged on its way up. Run the command again.") from None
    except GoogleAuthError as error:
        raise NotSignedIn(str(error)) from None


@contextmanager
def _writing(path: str) -> Iterator[None]:
    """All that a write can find missing is its bucket."""
    try:
        with _explained(path):
            yield
    except FileNotFoundError as error:
        if error.filename != path:
            raise
        bucket = f"gs://{split(path)[0]}"
        raise BadSettings(
            f"The bucket {bucket} does not exist. Check its name, or make it with "
            f"`gcloud storage buckets create {bucket}`."
        ) from None


class _Session(BlobWriter):
    def __del__(self) -> None:
        """Closing would publish half a file. A session that is left open expires unseen."""


class _Upload(io.BufferedIOBase):
    """One request for a small file; a session, a chunk at a time, for a large one."""

    def __init__(self, blob: gcs.Blob) -> None:
        self._blob = blob
        self._sink: io.BytesIO | _Session = io.BytesIO()
        self._size = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        view = memoryview(data)
        if not view.nbytes:
            return 0
        view = view.cast("B")
        self._size += len(view)
        if isinstance(self._sink, io.BytesIO) and self._size > UPLOAD_CHUNK_BYTES:
            head = self._sink.getvalue()
            self._sink = _Session(self._blob, UPLOAD_CHUNK_BYTES, retry=RETRY)
            self._sink.write(head)
        for start in range(0, len(view), UPLOAD_CHUNK_BYTES):  # The session copies what it gets.
            self._sink.write(view[start : start + UPLOAD_CHUNK_BYTES])
        return len(view)

    def publish(self) -> None:
        if isinstance(self._sink, io.BytesIO):
            _put(self._blob, self._sink.getvalue())
        else:
            self._sink.close()


def _put(blob: gcs.Blob, data: bytes, generation: int | None = None) -> None:
    blob.upload_from_string(
        data, "application/octet-stream", if_generation_match=generation, retry=RETRY
    )


def _connections(endpoint: str, size: int) -> urllib3.PoolManager:
    """A pool that follows the same proxy and certificate settings as the client library."""
    found = requests.Session().merge_environment_settings(endpoint, {}, None, None, None)
    bundle = found["verify"] if isinstance(found["verify"], str) else requests.certs.where()
    options: dict[str, Any] = {"maxsize": size, "ca_certs": bundle}
    if proxy := requests.utils.select_proxy(endpoint, found["proxies"]):
        headers = requests.adapters.HTTPAdapter().proxy_headers(proxy)
        return urllib3.ProxyManager(proxy, proxy_headers=headers, **options)
    return urllib3.PoolManager(**options)


class CloudStorage:
    reads_in_flight = 32

    def __init__(self) -> None:
        # Otherwise the client fetches each bucket's metadata, only to label its traces.
        os.environ.setdefault("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")
        with _explained("gs://"):
            self._client = gcs.Client(project=None)
        self._endpoint = self._client.api_endpoint.rstrip("/")
        pool_size = 2 * self.reads_in_flight
        self._client._http.mount(
            self._endpoint, requests.adapters.HTTPAdapter(pool_maxsize=pool_size)
        )
        self._downloads = AuthorizedHttp(
            self._client._credentials, _connections(self._endpoint, pool_size)
        )
        # Tokens come from another host, which the pool's proxy may not be meant for.
        self._downloads._request = Request()

    def _blob(self, path: str) -> gcs.Blob:
        bucket, name = split(path)
        return self._client.bucket(bucket).blob(name)

    def _pages(self, folder: str, **query: Any) -> Iterator[dict[str, Any]]:
        """The listing as plain JSON, which costs a fraction of a `Blob` for each object."""
        bucket, name = split(folder.rstrip("/"))
        query |= {"prefix": f"{name}/" if name else None}
        query |= {"fields": "items(name,size,generation),prefixes,nextPageToken"}
        with suppress(FileNotFoundError), _explained(folder):
            listing = self._client.list_blobs(bucket, retry=RETRY, **query)
            yield from (page.raw_page for page in listing.pages)

    def check_bucket_is_visible(self, path: str) -> None:
        """For Beam, which reads a bucket's settings. The roles for objects do not allow that."""
        bucket = split(path)[0]
        with _explained(path):
            try:
                self._client.get_bucket(bucket, retry=RETRY)
            except Forbidden as error:
                fix = grant_bucket(bucket, account_in(error.message), "bucketViewer")
                raise PermissionError(
                    f"Beam must see the settings of gs://{bucket}: {error.message}\n"
                    f"Grant it with: {fix}"
                ) from None

    def stat(self, path: str) -> Entry | None:
        if not split(path)[1] or path.endswith("/"):
            return None
        blob = self._blob(path)
        with suppress(FileNotFoundError), _explained(path):
            blob.reload(retry=RETRY)
            return Entry(path, blob.size, str(blob.generation))
        return None

    def children(self, folder: str) -> list[str]:
        names = set()
        for page in self._pages(folder, delimiter="/"):
            names |= {prefix.split("/")[-2] for prefix in page.get("prefixes", [])}
            names |= {item["name"].split("/")[-1] for item in page.get("items", [])}
        return sorted(names - {""})

    def is_folder(self, path: str) -> bool:
        return any(page.get("items") for page in self._pages(path, max_results=1))

    def _objects(self, folder: str) -> Iterator[Entry]:
        root = f"gs://{split(folder)[0]}/"
        for page in self._pages(folder):
            for item in page.get("items", []):
                yield Entry(root + item["name"], int(item["size"]), str(item["generation"]))

    def walk(self, folder: str) -> Iterator[Entry]:
        # The console, TensorFlow and Hadoop each make empty objects that stand for folders.
        markers = ("/", "_$folder$")
        return (entry for entry in self._objects(folder) if not entry.path.endswith(markers))

    def read(self, path: str, start: int, end: int | None, stamp: str | None) -> bytes:
        if end is not None and end <= start:
            return self.read(path, start, start + 1, stamp)[:0]  # HTTP has no empty range.
        bucket, name = split(path)
        url = f"{self._endpoint}/download/storage/v1/b/{bucket}/o/{quote(name, safe='')}?alt=media"
        if stamp is not None:
            url += f"&ifGenerationMatch={stamp}"
        with _explained(path):
            return RETRY(self._download)(url, start, end)

    def _download(self, url: str, start: int, end: int | None) -> bytes:
        """Straight on urllib3: for a small image, `Blob`'s layers cost more than decoding it."""
        # Unless gzip is accepted, the service inflates a gzip-encoded object and ignores Range.
        headers = {"Accept-Encoding": "gzip"}
        if start or end is not None:
            headers["Range"] = f"bytes={start}-{'' if end is None else end - 1}"
        reply = self._downloads.urlopen(
            "GET", url, None, headers, decode_content=False, retries=False, timeout=TIMEOUT_SECONDS
        )
        if reply.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return b""
        if reply.status == HTTPStatus.PARTIAL_CONTENT:
            return reply.data
        if reply.status != HTTPStatus.OK:
            raise from_http_status(reply.status, reply.data.decode(errors="replace"))
        stored = re.search(r"crc32c=([^, ]+)", reply.headers.get("X-Goog-Hash", ""))
        if stored and base64.b64decode(stored[1]) != google_crc32c.Checksum(reply.data).digest():
            raise ConnectionError("the download does not match its checksum")
        return reply.data[start:end]

    @contextmanager
    def create(self, path: str, durable: bool) -> Iterator[BinaryIO]:
        upload = _Upload(self._blob(path))
        with _writing(path):
            yield cast(BinaryIO, upload)
            upload.publish()

    def swap(self, path: str, data: bytes, stamp: str | None) -> None:
        blob = self._blob(path)
        blob.metadata = mark = {"shardmill-write": uuid.uuid4().hex}
        try:
            with _writing(path):
                _put(blob, data, int(stamp or 0))
        except Conflict:
            # If the reply to our write was lost, the retry has collided with that very write.
            with _explained(path):
                current = blob.bucket.get_blob(blob.name, retry=RETRY)
            if current is None or current.metadata != mark:
                raise Conflict(f"{path} was replaced by another run.") from None

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError), _explained(path):
            self._blob(path).delete(retry=RETRY)

    def delete_tree(self, folder: str) -> None:
        with ThreadPoolExecutor(self.reads_in_flight) as pool:
            list(pool.map(self.delete, [entry.path for entry in self._objects(folder)]))
