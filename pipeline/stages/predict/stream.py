"""Prediction without Beam: a model in this process, or one behind an endpoint."""

from collections.abc import Iterator
from itertools import islice, tee
from typing import Any

import msgspec

from pipeline.errors import BadRecord
from pipeline.inputs import records
from pipeline.inputs.files import Listing
from pipeline.inputs.source import Source
from pipeline.model.card import Card
from pipeline.model.items import Item, on_good
from pipeline.model.quiet import load_tensorflow
from pipeline.model.raw import Preparer
from pipeline.stages.predict import batches
from pipeline.stages.predict.batches import Batch
from pipeline.threads import map_ahead


def from_model(folder: str, card: Card, listing: Listing) -> Iterator[Batch]:
    """Two batches are under way at once, so that the model runs while Python reads and writes."""
    load_tensorflow()
    from pipeline.model.saved import Model

    model, prepare = Model(folder), Preparer(card)
    prepared = (batch.after(prepare) for batch in _read(listing, card))
    return map_ahead(lambda batch: batch.after(model.answer), prepared, ahead=2)


def from_endpoint(name: str, card: Card, listing: Listing, **location: Any) -> Iterator[Batch]:
    from pipeline.cloud import endpoint

    prepare = Preparer(card)

    def checked(batch: Batch) -> Batch:
        """Bad items go no further. Images travel shrunk, and records as they were written."""
        items = prepare(batch.items)
        if listing.kind == "json":
            pairs = zip(batch.items, items, strict=True)
            items = [raw if isinstance(item, bytes) else item for raw, item in pairs]
        return Batch(batch.origin, items)

    def as_item(result: dict[str, Any]) -> Item:
        return (
            BadRecord(result["error"]) if "error" in result else msgspec.json.encode(result)[1:-1]
        )

    sent, awaited = tee(map(checked, _read(listing, card)))
    instances = (
        msgspec.Raw(item) if listing.kind == "json" else {"b64": item}
        for batch in sent
        for item in batch.items
        if isinstance(item, bytes)
    )
    results = map(as_item, endpoint.predict(name, instances, **location))
    for batch in awaited:
        yield Batch(batch.origin, on_good(lambda good: islice(results, len(good)), batch.items))


def _read(listing: Listing, card: Card) -> Iterator[Batch]:
    if listing.kind == "images":
        yield from batches.of_images(0, listing.files, card)
        return
    for number, file in enumerate(listing.files):
        source = Source(file.path, file.size, file.stamp).with_tail()
        yield from batches.of_part(number, records.whole(source), card)
