"""Answers all the requests that arrived during one call of the model with the next call."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import NamedTuple, cast

from pipeline.errors import BadRecord
from pipeline.model.card import Card
from pipeline.model.quiet import load_tensorflow


class Refused(Exception):
    """One bad instance fails its own request, as on Vertex AI, and no other."""

    def __init__(self, index: int, reason: str) -> None:
        self.index, self.reason = index, reason


class _Request(NamedTuple):
    items: list[bytes]
    reply: asyncio.Future[list[bytes] | Exception]


class Batcher:
    """No request waits for company: a batch is whatever is there when the model is free."""

    def __init__(self, folder: str, card: Card) -> None:
        self.is_ready = False
        self._folder, self._card = folder, card
        self._waiting: asyncio.Queue[_Request] = asyncio.Queue()

    async def submit(self, items: list[bytes]) -> list[bytes]:
        request = _Request(items, asyncio.get_running_loop().create_future())
        self._waiting.put_nowait(request)
        outcome = await request.reply
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def run(self, on_ready: Callable[[], None]) -> None:
        # Always the same thread, as each new one would take a heap of its own.
        in_thread = partial(asyncio.get_running_loop().run_in_executor, ThreadPoolExecutor(1))
        await in_thread(self._load)
        self.is_ready = True
        on_ready()
        while True:
            batch = [await self._waiting.get()]
            size = len(batch[0].items)
            while size < self._card.batch_size and not self._waiting.empty():
                batch.append(self._waiting.get_nowait())
                size += len(batch[-1].items)
            outcomes = await in_thread(self._answer, [request.items for request in batch])
            for request, outcome in zip(batch, outcomes, strict=True):
                if not request.reply.cancelled():
                    request.reply.set_result(outcome)

    def _load(self) -> None:
        """These imports take seconds, and the port must answer meanwhile."""
        load_tensorflow()
        from pipeline.model.raw import Preparer
        from pipeline.model.saved import Model

        self._prepare, self._model = Preparer(self._card), Model(self._folder)
        self._model.warm_up()

    def _answer(self, requests: list[list[bytes]]) -> list[list[bytes] | Exception]:
        try:
            items = [item for request in requests for item in request]
            results = iter(self._model.answer(self._prepare(items)))
        except Exception as error:  # The server must outlive it, and the other requests too.
            if len(requests) == 1:
                return [error]
            return [self._answer([items])[0] for items in requests]
        outcomes: list[list[bytes] | Exception] = []
        for items in requests:
            own = list(islice(results, len(items)))
            bad = (Refused(at, str(it)) for at, it in enumerate(own) if isinstance(it, BadRecord))
            outcomes.append(next(bad, None) or cast(list[bytes], own))
        return outcomes
