"""The rows of a unit of images."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.dataset import manifest, storage, tfrecord
from pipeline.errors import BadRecord, FileFault
from pipeline.inputs import images, values
from pipeline.inputs.files import InputFile
from pipeline.inputs.images import Picture
from pipeline.inputs.source import read_images
from pipeline.inputs.values import Kind, Storage
from pipeline.stages import hashing, table
from pipeline.stages.extract.tally import Rejected, Tally
from pipeline.stages.rules import Rules
from pipeline.stages.units import ImageUnit, Stored

_BATCH_IMAGES = 256
_BATCH_BYTES = 8 << 20


class _Image(NamedTuple):
    number: int
    file: InputFile
    identity: int
    picture: Picture


def image_rows(root: str, unit: ImageUnit, rules: Rules, tally: Tally) -> Iterator[pa.RecordBatch]:
    for file in unit.images:
        tally.read(_group(file), 1)
    found = _reuse(root, unit, unit.stored) if unit.stored else _decode(unit, rules, tally)
    batch: list[_Image] = []
    size = 0
    for image in found:
        batch.append(image)
        size += len(image.picture.encoded)
        if len(batch) == _BATCH_IMAGES or size >= _BATCH_BYTES:
            yield _rows(batch, rules, tally)
            batch, size = [], 0
    yield _rows(batch, rules, tally)


def _group(file: InputFile) -> str:
    return f"the class {file.labels[0]!r}" if file.labels else "the images with no label"


def _decode(unit: ImageUnit, rules: Rules, tally: Tally) -> Iterator[_Image]:
    fetched = read_images(unit.images)
    for number, file, data in zip(unit.files, unit.images, fetched, strict=True):
        tally.progress += 1
        try:
            if isinstance(data, BadRecord):
                raise data
            identity = hashing.of_bytes(data)
            if rules.sample < 1 and not hashing.in_sample(_keys([file], [identity]), rules)[0]:
                tally.counts.filtered += 1
                continue
            yield _Image(number, file, identity, images.prepare(data, rules.recipe.image_size))
        except BadRecord as fault:
            tally.reject(_group(file), Rejected(file.path, 0, str(fault)))


def _reuse(root: str, unit: ImageUnit, stored: Stored) -> Iterator[_Image]:
    from tfx_bsl.coders.example_coder import ExampleToNumpyDict

    wanted = dict(zip(stored.rows, range(len(stored.rows)), strict=True))
    records = itertools.chain.from_iterable(tfrecord.read(storage.join(root, stored.shard)))
    names = (manifest.IMAGE, manifest.IMAGE_FORMAT, manifest.IMAGE_HEIGHT, manifest.IMAGE_WIDTH)
    try:
        for row, record in enumerate(records):
            if (at := wanted.get(row)) is not None:
                example = ExampleToNumpyDict(record)
                encoded, form, height, width = (example[name].tolist()[0] for name in names)
                picture = Picture(encoded, form.decode(), height, width)
                yield _Image(unit.files[at], unit.images[at], stored.identities[at], picture)
    except FileFault as fault:
        raise FileFault(f"{fault} --rebuild reads the images themselves again.") from None


def _keys(files: list[InputFile], identities: list[int]) -> np.ndarray:
    keys = hashing.of_values([file.key for file in files])
    return np.where(keys == hashing.MISSING, np.array(identities, np.uint64), keys)


def _rows(batch: list[_Image], rules: Rules, tally: Tally) -> pa.RecordBatch:
    files = [image.file for image in batch]
    names = [file.name for file in files]
    labels = [list(file.labels) if len(file.labels) != 1 else file.labels[0] for file in files]
    raw: dict[str, tuple[list, Storage]] = {
        manifest.IMAGE_FORMAT: ([image.picture.format for image in batch], "text"),
        manifest.IMAGE_HEIGHT: ([image.picture.height for image in batch], "int"),
        manifest.IMAGE_WIDTH: ([image.picture.width for image in batch], "int"),
        manifest.IMAGE_FILENAME: (names, "text"),
    }
    if rules.label:
        raw[rules.label] = labels, values.storage_of(rules.declared[rules.label])

    features = {manifest.IMAGE: pa.array([image.picture.encoded for image in batch], pa.binary())}
    kinds = {manifest.IMAGE: Kind.TEXT}
    valid = np.ones(len(batch), bool)
    for name, (found, stored_as) in raw.items():
        features[name], kinds[name], faults = values.to_column(found, stored_as, None)
        for at, reason in faults.items():
            if valid[at]:
                valid[at] = False
                tally.reject(_group(files[at]), Rejected(files[at].path, 0, f"{name} is {reason}"))
    table.unite(tally.kinds, kinds)

    identities = np.array([image.identity for image in batch], np.uint64)
    keys = _keys(files, identities.tolist())
    # Copies of one picture go to one split, but their names part them within it.
    orders = identities ^ hashing.of_values(names)
    tags = table.Tags(
        place=hashing.places(keys, orders, files[0].split if files else None, rules),
        identity=identities,
        key=keys,
        label=hashing.of_values(labels),
        file=np.array([image.number for image in batch], np.uint32),
        position=np.zeros(len(batch), np.int64),
    )
    return tally.keep(rules, tags, features, valid)
