"""A record on its way to an answer. One that goes bad keeps its place among the others."""

from collections.abc import Callable, Iterable, Sequence

from pipeline.errors import BadRecord

Item = bytes | BadRecord


def on_good(step: Callable[[list[bytes]], Iterable[Item]], items: Sequence[Item]) -> list[Item]:
    """Replaces the items that are still good with what `step` makes of them."""
    good = [item for item in items if isinstance(item, bytes)]
    results = iter(step(good) if good else ())
    if len(good) == len(items):
        return list(results)
    return [next(results) if isinstance(item, bytes) else item for item in items]
