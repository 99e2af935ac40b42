"""Serialized `Example`s and `SequenceExample`s to Python values, without importing TensorFlow."""

import functools
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from pipeline.errors import BadRecord

_Field = descriptor_pb2.FieldDescriptorProto

# On the wire, a map is a list of entries, and an Example is a SequenceExample with no steps.
_MESSAGES: dict[str, dict[str, Any]] = {
    "Record": {"features": "Features", "sequences": "Sequences"},
    "Features": {"entries": ["FeatureEntry"]},
    "FeatureEntry": {"name": _Field.TYPE_BYTES, "feature": "Feature"},
    "Sequences": {"entries": ["SequenceEntry"]},
    "SequenceEntry": {"name": _Field.TYPE_BYTES, "sequence": "Sequence"},
    "Sequence": {"steps": ["Feature"]},
    "Feature": {"bytes": "Bytes", "float": "Floats", "int64": "Ints"},
    "Bytes": {"values": [_Field.TYPE_BYTES]},
    "Floats": {"values": [_Field.TYPE_FLOAT]},
    "Ints": {"values": [_Field.TYPE_INT64]},
}


class Record(NamedTuple):
    features: dict[str, list[Any]]
    sequences: dict[str, list[list[Any]]]
    """The feature lists of a SequenceExample."""


def parse(serialized: bytes) -> Record:
    try:
        record = _record_class().FromString(serialized)
    except DecodeError:
        raise BadRecord("not a tf.train.Example or SequenceExample") from None
    return Record(
        {_name(entry): _values(entry.feature) for entry in record.features.entries},
        {
            _name(entry): [_values(step) for step in entry.sequence.steps]
            for entry in record.sequences.entries
        },
    )


def _name(entry: Any) -> str:
    return entry.name.decode(errors="replace")


def _values(feature: Any) -> list[Any]:
    return [value for _, kind in feature.ListFields() for value in kind.values]


@functools.cache
def _record_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="record.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field_name, kind) in enumerate(fields.items(), 1):
            field = message.field.add(name=field_name, number=number, label=_Field.LABEL_OPTIONAL)
            if isinstance(kind, list):
                [kind], field.label = kind, _Field.LABEL_REPEATED
            if isinstance(kind, str):
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = kind
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Record"))
