"""A `map` whose calls run ahead in threads. An executor's own would take all the items at once."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def map_ahead(
    call: Callable[[T], R], items: Iterable[T], ahead: int, threads: int | None = None
) -> Iterator[R]:
    with ThreadPoolExecutor(threads or ahead) as pool:
        started: deque[Future[R]] = deque()
        for item in items:
            started.append(pool.submit(call, item))
            if len(started) > ahead:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
