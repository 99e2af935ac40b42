"""One record to one `tf.train.Example`, as the tutorials do it. Beam's workers import this."""

import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from PIL import Image

IMAGE_SIZE = 256


def _feature(value: Any) -> Any:
    values = value if isinstance(value, list) else [] if value is None else [value]
    if not values:
        return tf.train.Feature()
    if isinstance(values[0], int):
        return tf.train.Feature(int64_list=tf.train.Int64List(value=values))
    if isinstance(values[0], float):
        return tf.train.Feature(float_list=tf.train.FloatList(value=values))
    encoded = [item.encode() if isinstance(item, str) else item for item in values]
    return tf.train.Feature(bytes_list=tf.train.BytesList(value=encoded))


def _example(fields: dict[str, Any]) -> bytes:
    features = {name: _feature(value) for name, value in fields.items()}
    return tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString()


def row(line: str, loads: Callable[[str], Any]) -> Iterator[bytes]:
    yield _example(loads(line))


def entity(line: str, loads: Callable[[str], Any]) -> Iterator[bytes]:
    if line in ("[", "]"):
        return
    record = loads(line.removesuffix(","))
    labels = record.get("labels") or {}
    descriptions = record.get("descriptions") or {}
    snaks = [claim["mainsnak"] for claim in (record.get("claims") or {}).get("P31", [])]
    yield _example(
        {
            "id": record["id"],
            "type": record["type"],
            "name": (labels.get("en") or labels.get("mul") or {}).get("value"),
            "description": descriptions.get("en", {}).get("value"),
            "classes": [s["datavalue"]["value"]["numeric-id"] for s in snaks if "datavalue" in s],
        }
    )


def shrink(image: Image.Image) -> bytes:
    image = image.convert("RGB")
    ratio = IMAGE_SIZE / min(image.size)
    if ratio < 1:
        size = round(image.width * ratio), round(image.height * ratio)
        image = image.resize(size, Image.Resampling.BILINEAR)
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=90)
    return encoded.getvalue()


def photo(name: str, folder: str) -> bytes:
    with Image.open(Path(folder, name)) as image:
        encoded = shrink(image)
    return _example(
        {"image/encoded": encoded, "image/filename": name, "image/class/text": name.split("/")[0]}
    )
