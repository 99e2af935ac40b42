"""Clients for Google's APIs: where they point, whom they act as, and what their errors mean."""

import functools
import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from itertools import islice
from typing import Any, TypeVar
from urllib.parse import urlsplit

import google.auth
import requests
from google.api_core import exceptions
from google.auth.credentials import AnonymousCredentials, Credentials
from google.auth.exceptions import GoogleAuthError, TransportError
from google.auth.transport.requests import AuthorizedSession
from google.protobuf.json_format import MessageToDict

from pipeline.cloud.location import Location, gcloud_property
from pipeline.dataset.storage.access import NotSignedIn, account_in, grant_bucket, member
from pipeline.dataset.storage.gcs import RETRY, TIMEOUT_SECONDS
from pipeline.errors import Failure

T = TypeVar("T")

REPEATABLE: dict[str, Any] = {"retry": RETRY, "timeout": TIMEOUT_SECONDS}
"""For a call that is safe to send twice."""

POLLS_IN_A_MINUTE = 19
"""Or a little over one, as `polls` spaces them."""

_ROLES = {
    "aiplatform": "roles/aiplatform.user",
    "cloudbuild": "roles/cloudbuild.builds.editor",
    "dataflow": "roles/dataflow.developer",
    "logging": "roles/logging.viewer",
}
_TURNED_AWAY = (exceptions.TooManyRequests, exceptions.ServiceUnavailable)
UNANSWERED = (
    exceptions.TooManyRequests,
    exceptions.ServerError,
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
)


def override(api: str) -> str | None:
    """The address that replaces the API's own, from CLOUDSDK_API_ENDPOINT_OVERRIDES_<API>."""
    url = gcloud_property("api_endpoint_overrides", api)
    return url.rstrip("/") if url else None


def is_loopback(url: str | None) -> bool:
    return url is not None and urlsplit(url).hostname in ("127.0.0.1", "::1", "localhost")


@functools.cache
def _default_credentials() -> Credentials:
    return google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])[0]


def credentials(url: str | None) -> Credentials:
    return AnonymousCredentials() if is_loopback(url) else _default_credentials()


def connection(api: str, region: str | None = None) -> dict[str, Any]:
    """The arguments for a client's constructor."""
    url = override(api) or f"https://{api}.googleapis.com"
    if region:
        url = url.replace(f"//{api}.", f"//{region}-{api}.")
    return {"credentials": credentials(url), "client_options": {"api_endpoint": url}}


def vertex(service: str, location: Location) -> Any:
    from google.cloud import aiplatform_v1  # Over a second, which a dry run is spared.

    client = getattr(aiplatform_v1, f"{service}ServiceClient")
    return client(transport="rest", **connection("aiplatform", location.region))


def vertex_session(location: Location) -> tuple[AuthorizedSession, str]:
    """And Vertex AI's address, for the calls that its clients do badly."""
    given = connection("aiplatform", location.region)
    return AuthorizedSession(given["credentials"]), given["client_options"]["api_endpoint"]


def outcome(started: Any, location: Location) -> dict[str, Any]:
    """Waits for one of Vertex AI's operations, and returns its response as the API's JSON.

    The client's own wait asks at /ui/, which is not documented, and raises on a field that is
    newer than the client.
    """
    session, host = vertex_session(location)
    operation = MessageToDict(started.operation)

    def reload() -> dict[str, Any]:
        reply = session.get(f"{host}/v1/{operation['name']}", timeout=TIMEOUT_SECONDS)
        if not reply.ok:
            raise exceptions.from_http_response(reply)
        return reply.json()

    pauses = polls()
    while not operation.get("done"):
        next(pauses)
        operation = RETRY(reload)()
    if error := operation.get("error"):
        raise exceptions.from_grpc_status(error["code"], error.get("message", "no reason given"))
    return operation.get("response", {})


def named(display_name: str, location: Location) -> dict[str, str]:
    """The request that lists the resources which have this display name."""
    quoted = json.dumps(display_name, ensure_ascii=False)
    return {"parent": location.parent, "filter": f"display_name={quoted}"}


def _access_fix(api: str, project: str, reason: str, status: int | None) -> str | None:
    if re.search("SERVICE_DISABLED|has not been used in project|it is disabled", reason):
        return (
            f"Turn the API on with: gcloud services enable {api}.googleapis.com --project={project}"
        )
    caller = getattr(credentials(override(api)), "service_account_email", None) or ""
    # A machine's account is called "default" until it has fetched a token.
    you = member(account_in(caller) or gcloud_property("core", "account"))
    if re.search(r"\bact ?as\b", reason, re.IGNORECASE):  # Vertex AI calls this a bad request.
        return (
            "Grant it with: gcloud iam service-accounts add-iam-policy-binding "
            f"{account_in(reason) or 'SERVICE_ACCOUNT'} --member={you} "
            "--role=roles/iam.serviceAccountUser"
        )
    if status != HTTPStatus.FORBIDDEN or "billing" in reason.lower():
        return None
    denied = account_in(reason)
    return (
        f"Grant it with: gcloud projects add-iam-policy-binding {project} "
        f"--member={member(denied) if denied else you} --role={_ROLES[api]}"
    )


@contextmanager
def explained(api: str, location: Location) -> Iterator[None]:
    """Turns the API's errors into failures that name the fix."""
    try:
        yield
    except exceptions.GoogleAPICallError as error:
        reason = re.sub(r"^[A-Z]+ \S+: ", "", str(error.message))  # The client puts the URL first.
        if error.code == HTTPStatus.UNAUTHORIZED:
            raise NotSignedIn(reason) from None
        fix = resource_fix(reason, location) or _access_fix(
            api, location.project, reason, error.code
        )
        raise Failure(f"{api}.googleapis.com refused: {reason}\n{fix or ''}".strip()) from None
    except (exceptions.RetryError, requests.RequestException, TransportError) as error:
        cause = getattr(error, "cause", error)
        raise Failure(f"{api}.googleapis.com is not answering ({cause}). Try again.") from None
    except GoogleAuthError as error:
        raise NotSignedIn(str(error)) from None


def resource_fix(reason: str, location: Location) -> str | None:
    """What to do about a quota, or a bucket or an image that Google's machines could not use."""
    if re.search("quota.*exceed", reason, re.IGNORECASE):
        return (
            "Choose other machines or another region, or ask for more quota: "
            f"https://console.cloud.google.com/iam-admin/quotas?project={location.project}"
        )
    account = account_in(reason)
    if account and re.search(r"storage\.(objects|buckets)\.", reason):
        bucket = re.search(r"(?:gs://|/b/|buckets/)([-\w.]*\w)", reason)
        return "Grant it with: " + grant_bucket(bucket[1] if bucket else "YOUR_BUCKET", account)
    if account and "artifactregistry." in reason:
        return (
            "Grant it with: gcloud projects add-iam-policy-binding IMAGE_PROJECT "
            f"--member={member(account)} --role=roles/artifactregistry.reader"
        )
    if re.search(r"\bimage\b.*(not found|not exist|not be found)", reason, re.I | re.DOTALL):
        return (
            "Build this version's images with: shardmill build-images "
            f"--project {location.project} --region {location.region} "
            "--staging-bucket gs://YOUR_BUCKET/builds"
        )
    return None


def polls() -> Iterator[None]:
    """Yields at once, then ever less often, down to every ten seconds."""
    pause = 0.2
    while True:
        yield
        time.sleep(pause)
        pause = min(1.3 * pause, 10)


def create_once(create: Callable[[], T], find: Callable[[], T | None]) -> T:
    """For calls that take no request id, where a blind retry could be paid for twice."""
    for _ in range(3):
        try:
            return create()
        except UNANSWERED as error:
            unanswered = error
        was_refused = isinstance(unanswered, _TURNED_AWAY)
        for _ in islice(polls(), 8 if was_refused else POLLS_IN_A_MINUTE):
            if found := find():
                return found
        if not was_refused:
            raise Failure(
                f"A request went unanswered ({unanswered}). It may yet take effect, so it was not "
                "sent again. Run the same command in a few minutes; it finds what was made."
            )
    raise unanswered
