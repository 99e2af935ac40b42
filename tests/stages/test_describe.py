import msgspec
import pyarrow as pa
import pytest

from pipeline.inputs.values import Kind
from pipeline.report import measure
from pipeline.report.statistics import Statistics
from pipeline.stages import describe


@pytest.mark.parametrize(
    ("batches", "length"),
    [
        ([[3] * 99 + [2] + [0] * 50], 3),
        ([[3] * 400, range(1, 21)], 3),
        ([[3] * 90, [2] * 10], None),
        ([[64] * 60, [63] * 30, [62] * 10], 64),
        ([[64] * 40, [63] * 30, [62] * 30], None),
        ([[1] * 99, [2]], None),
        ([[1] * 99], 1),
    ],
)
def test_a_list_has_the_length_that_nearly_all_its_records_have(batches, length):
    total = {}
    for lengths in batches:
        batch = pa.record_batch({"v": [[0.5] * n or None for n in lengths]})
        stored = msgspec.json.encode(measure.measure(batch, 10))
        measure.add(total, msgspec.json.decode(stored, type=Statistics))
    assert describe.features({"v": Kind.FLOAT | Kind.LIST}, {}, {}, total)["v"].length == length
    assert len(total["v"].lengths) <= 8


def test_only_a_declared_type_overrides_the_guess_of_an_identifier():
    names = "id", "declared", "kept", "inferred"
    urls = [b"example.com/%d" % n for n in range(50)]
    measured = measure.measure(pa.record_batch(dict.fromkeys(names, urls)), 50)
    declared = {"id": "text", "declared": "text"}
    kinds, known = dict.fromkeys(names, Kind.TEXT), declared | {"kept": "text"}
    features = describe.features(kinds, known, declared, measured)
    assert [name for name in names if not features[name].is_identifier] == ["declared"]
