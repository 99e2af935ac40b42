"""The HTTP server, which keeps Vertex AI's contract for a prediction container."""

import asyncio
import base64
import json
import re
import socket
from collections.abc import Callable
from http import HTTPStatus

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from pipeline.model.batcher import Batcher, Refused
from pipeline.model.card import Card

MAX_BODY_BYTES = 32 << 20
MAX_DRAINED_BYTES = 1 << 30
"""Most clients read no reply until they have sent everything, and would see only a reset."""
MAX_INSTANCES = {"json": 10_000, "images": 1_000}
SHAPE = 'Send {"instances": [...]}.'

_STRING_OR_CONSTANT = re.compile(rb'("(?:[^"\\]++|\\.)*+"?)|NaN|-?Infinity')
_ESCAPE, _HIDDEN_ESCAPE = b"\\u", b"\\/\xff"
"""No UTF-8 has the last byte."""


class _Body(msgspec.Struct):
    instances: list[msgspec.Raw]


class _Bytes(msgspec.Struct):
    b64: str


def serve(
    folder: str,
    card: Card,
    listener: socket.socket,
    routes: tuple[set[str], set[str]],
    on_ready: Callable[[], None],
) -> None:
    """`routes` are the paths for health, and those for prediction."""
    batcher = Batcher(folder, card)

    async def health(_: Request) -> Response:
        if not batcher.is_ready:
            raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, "The model is still loading.")
        return JSONResponse({"status": "ready"})

    async def predict(request: Request) -> Response:
        items = _instances(await _read(request), card)
        try:
            if card.recipe.kind == "images":
                items = [_image(index, item) for index, item in enumerate(items)]
            answers = await batcher.submit(items)
        except Refused as refused:
            which = f"instances[{refused.index}]: " if len(items) > 1 else ""
            raise HTTPException(HTTPStatus.BAD_REQUEST, which + refused.reason) from None
        body = b'{"predictions":[%b]}' % b",".join(b"{%b}" % answer for answer in answers)
        return Response(body, media_type="application/json")

    async def explain(_: Request, error: HTTPException) -> Response:
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)

    app = Starlette(
        routes=[Route(path, health) for path in routes[0]]
        + [Route(path, predict, methods=["POST"]) for path in routes[1]],
        exception_handlers={HTTPException: explain},  # type: ignore[dict-item]
    )
    config = uvicorn.Config(app, lifespan="off", access_log=False, log_level="error")
    server = uvicorn.Server(config)

    async def run() -> None:
        """The batcher ends only if the model does not load, and then so does the server."""
        batching = asyncio.create_task(batcher.run(on_ready))
        batching.add_done_callback(lambda _: setattr(server, "should_exit", True))
        await server.serve([listener])
        if batching.done():
            batching.result()

    with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
        runner.run(run())


async def _read(request: Request) -> bytearray:
    body, size = bytearray(), 0
    try:
        async for chunk in request.stream():
            size += len(chunk)
            if size <= MAX_BODY_BYTES:
                body += chunk
            elif size > MAX_DRAINED_BYTES:
                break
    except ClientDisconnect:
        raise HTTPException(HTTPStatus.BAD_REQUEST, "The body was cut short.") from None
    if size > MAX_BODY_BYTES:
        raise HTTPException(
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
            f"The body is over {MAX_BODY_BYTES:,} bytes. Send fewer instances at a time.",
        )
    return body


def split(body: bytes | bytearray) -> list[bytes]:
    """The instances as they were written, to be read as the records of a file are.

    msgspec refuses what Python may write: a BOM, NaN for a missing number, and a lone surrogate,
    which is a fault only in a value that the model uses.
    """
    try:
        return list(map(bytes, msgspec.json.decode(body, type=_Body).instances))
    except msgspec.DecodeError:
        body = body.decode(json.detect_encoding(body)).encode()
    body = _STRING_OR_CONSTANT.sub(lambda found: found[1] or b"null", body)
    instances = msgspec.json.decode(body.replace(_ESCAPE, _HIDDEN_ESCAPE), type=_Body).instances
    return [bytes(instance).replace(_HIDDEN_ESCAPE, _ESCAPE) for instance in instances]


def _instances(body: bytearray, card: Card) -> list[bytes]:
    try:
        instances = split(body)
    except msgspec.ValidationError as error:
        raise HTTPException(HTTPStatus.BAD_REQUEST, f"{error}. {SHAPE}") from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise HTTPException(HTTPStatus.BAD_REQUEST, f"Not JSON: {error}. {SHAPE}") from None
    limit = MAX_INSTANCES[card.recipe.kind]
    if not instances:
        raise HTTPException(HTTPStatus.BAD_REQUEST, f"There are no instances. {SHAPE}")
    if len(instances) > limit:
        raise HTTPException(
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
            f"There are {len(instances):,} instances. Send at most {limit:,} at a time.",
        )
    return instances


def _image(index: int, instance: bytes) -> bytes:
    """`{"b64": ...}`, alone or under an input's name. A string is never taken for a path."""
    try:
        try:
            found = msgspec.json.decode(instance, type=_Bytes)
        except msgspec.ValidationError:
            [found] = msgspec.json.decode(instance, type=dict[str, _Bytes]).values()
        return base64.b64decode("".join(found.b64.split()), altchars=b"-_", validate=True)
    except ValueError:
        raise Refused(index, 'an image must be {"b64": "<the file in base64>"}') from None
