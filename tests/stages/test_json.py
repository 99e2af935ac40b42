"""JSON as users bring it, from the file to what TensorFlow reads back."""

import bz2
import gzip
import json

import numpy as np
import pytest

from pipeline.errors import Failure, FileFault
from pipeline.inputs import ranges
from tests.datasets import convert, lines, write


@pytest.fixture
def mill(tmp_path):
    def run(content, name="in.jsonl", **settings):
        settings = {"max_reject_rate": 1, "rebuild": True} | settings
        return convert(write(tmp_path / name, content), tmp_path / "out", **settings)

    return run


@pytest.fixture
def small_ranges(monkeypatch):
    monkeypatch.setitem(ranges._RANGE_BYTES, "plain", (300_000, 300_000))


def numbered(*values, name="x"):
    """Each value, written as given, in a record whose id is its index."""
    return "".join(f'{{"id": {n}, "{name}": {value}}}\n' for n, value in enumerate(values))


def reasons(dataset):
    return {reject["position"]: reject["reason"] for reject in dataset.rejects}


def test_every_leaf_is_inferred_and_stored_by_its_type(mill):
    record = {
        "id": 1,
        "ok": True,
        "score": 0.5,
        "user": {"name": "Zoë\u2028!", "none": None},
        "tags": ["a", None, ["b"]],
        "links": [{"to": 1, "by": {"n": 7}}, {"to": 2}],
        "empty": {},
    }
    dataset = mill(json.dumps(record, ensure_ascii=False) + '\n{"id": 2, "user": []}')
    assert sorted(dataset.rows(), key=len) == [
        {"id": [2]},
        {
            "id": [1],
            "ok": [1],
            "score": [0.5],
            "user.name": ["Zoë\u2028!"],
            "tags": ["a", "b"],
            "links.to": [1, 2],
            "links.by.n": [7],
        },
    ]
    assert {name for name, f in dataset.manifest["features"].items() if f.get("is_list")} == {
        "tags",
        "links.to",
        "links.by.n",
    }


def test_short_strings_that_repeat_are_categories(mill):
    rows = [
        {"id": f"r{n}", "size": "SML"[n % 3], "note": f"note {n}", "long": "x" * 99}
        for n in range(30)
    ]
    assert mill(rows).types == {"id": "text", "size": "category", "note": "text", "long": "text"}


def test_thousands_of_categories_are_told_from_text_by_a_sample(mill):
    rows = [{"id": n, "code": f"c{n % 5000}", "word": f"w{n}"} for n in range(30_000)]
    assert mill(rows).types == {"id": "int", "code": "category", "word": "text"}


def test_the_real_wikidata_dump(mill, public_data, tmp_path):
    path = public_data / "wikidata" / "20151109-1000-entities.json.bz2"
    features = [
        "id",
        "name=labels.en.value || labels.mul.value",
        'classes:int=claims.P31[].mainsnak.datavalue.value."numeric-id"',
    ]
    dataset = convert(path, tmp_path / "all", feature=features)
    entities = json.loads(bz2.decompress(path.read_bytes()))
    assert dataset.counts == {"read": 1000, "written": 1000, "rejected": 0, "filtered": 0}
    assert dataset.column("name") == {
        e["id"]: [e["labels"]["en"]["value"]] if "en" in e["labels"] else [] for e in entities
    }
    snaks = {e["id"]: [c["mainsnak"] for c in dict(e["claims"]).get("P31", [])] for e in entities}
    assert dataset.column("classes") == {
        name: [snak["datavalue"]["value"]["numeric-id"] for snak in found if "datavalue" in snak]
        for name, found in snaks.items()
    }

    items = convert(path, tmp_path / "items", feature=["id"], where="type == 'item'")
    assert items.counts["written"] == sum(e["type"] == "item" for e in entities) < 1000
    with pytest.raises(Failure, match=r"more than 1,000 different leaf fields(.|\n)*--feature id"):
        convert(path, tmp_path / "inferred")


def test_records_inside_a_document(public_data, tmp_path):
    path = public_data / "json" / "earthquakes.json"
    with pytest.raises(Failure, match="--records features"):
        convert(path, tmp_path)
    expected = json.loads(path.read_text())["features"]
    assert convert(path, tmp_path, records="features").column("geometry.coordinates") == {
        quake["id"]: np.float32(quake["geometry"]["coordinates"]).tolist() for quake in expected
    }


def test_the_first_bytes_decide_the_codec(tmp_path):
    write(tmp_path / "in" / "a.gz", bz2.compress(lines([{"id": 1}])))
    write(tmp_path / "in" / "b.json", gzip.compress(lines([{"id": 2}])))
    write(tmp_path / "in" / "RC_2006-01.bz2", bz2.compress(lines([{"id": 3}])))
    assert sorted(convert(tmp_path / "in", tmp_path / "out").column("id")) == [1, 2, 3]


def test_bad_records_are_rejected_singly_with_their_place(mill, tmp_path):
    content = b'{"id":0,"x":"ok"}\n\n{"id":1,"x":\n{"id":2,"x":"\xff"}\n{"id":3,"x":"\\ud800"}\n'
    dataset = mill(content + b'[1]\n{"id":4,"x":"\\ud83d\\ude00"}')
    assert dataset.column("x") == {0: ["ok"], 4: ["\N{GRINNING FACE}"]}
    assert dataset.counts == {"read": 6, "written": 2, "rejected": 4, "filtered": 0}
    assert {reject["source"] for reject in dataset.rejects} == {str(tmp_path / "in.jsonl")}
    assert reasons(dataset) == {
        "line 3": "not valid JSON: Expecting value at character 13, its end",
        "line 4": "x is invalid UTF-8 or a lone surrogate: '\\udcff'",
        "line 5": "x is invalid UTF-8 or a lone surrogate: '\\ud800'",
        "line 6": "not a JSON object: an array",
    }


@pytest.mark.parametrize(
    "first", ['{"k": 1}, {"k": 2}], "o": {}}', '[INFO] "start', "[1,2]", '"x"}']
)
def test_a_rotated_log_that_starts_with_anything(tmp_path, first):
    write(tmp_path / "in/app.log", f"{first}\n{numbered(1, 2, 3)}")
    dataset = convert(tmp_path / "in", tmp_path / "out")
    assert (sorted(dataset.column("id")), list(reasons(dataset))) == ([0, 1, 2], ["line 1"])


def test_an_empty_download_is_a_fault(mill):
    with pytest.raises(FileFault, match="is empty"):
        mill(b"", name="day.json.gz")


def test_a_dataset_below_the_input_is_not_input(tmp_path):
    write(tmp_path / "a.jsonl", numbered(1, 2))
    convert(tmp_path, tmp_path / "first")
    assert convert(tmp_path, tmp_path / "second").counts["read"] == 2


def test_float_classes_are_counted_right_or_refused(mill):
    assert mill(numbered("-0.0", "0.0", "1.0"), label="x").manifest["label"]["counts"] == [2, 1]
    with pytest.raises(Failure, match="x:int"):
        mill(numbered(20240101, 20240103, "1.0"), label="x")


def test_a_broken_record_in_a_pretty_array_is_rejected_alone(mill):
    dataset = mill('[\n {\n  "id": 1\n },\n {\n  "id": oops\n },\n null,\n {\n  "id": 3\n }\n]')
    assert sorted(dataset.column("id")) == [1, 3]
    assert list(reasons(dataset)) == ["record 2", "record 3"]


def test_line_numbers_hold_across_ranges(mill, small_ranges):
    values = [f'"{"x" * 50}"'] * 20_000
    values[17_344] = "oops"
    assert list(reasons(mill(numbered(*values)))) == ["line 17345"]


@pytest.mark.parametrize("order", [1, -1])
def test_types_do_not_depend_on_the_order_of_records(mill, small_ranges, order):
    early = '{"id": %d, "num": 3, "mix": 1.10, "flag": true, "late": null, "many": 1, "pad": "%s"}'
    rows = [early % (n, "x" * 60) for n in range(10_000)]
    rows += [
        '{"id": -1, "num": 0.1, "mix": "a", "flag": "no", "late": [2], "many": [1, 2], "new": 5}'
    ]
    dataset = mill("\n".join(rows[::order]), drop=["pad"])
    found = {row["id"][0]: row for row in dataset.rows()}
    assert found[7] == {"id": [7], "num": [3.0], "mix": ["1.10"], "flag": ["true"], "many": [1]}
    assert found[-1]["num"] == [np.float32(0.1)]
    assert {name: kind for name, kind in dataset.types.items() if kind != "int"} == {
        "num": "float",
        "mix": "category",
        "flag": "category",
    }
    assert (found[-1]["late"], found[-1]["many"], found[-1]["new"]) == ([2], [1, 2], [5])


def test_a_declared_int_is_exact_or_rejected(mill):
    values = ["1", "0.1", '"12"', '"x"', 2**53 + 1, 2**63, "3.0", "true", "null"]
    dataset = mill(numbered(*values), feature=["id", "x:int"])
    assert dataset.column("x") == {0: [1], 2: [12], 4: [2**53 + 1], 6: [3], 7: [1], 8: []}
    assert reasons(dataset) == {
        "line 2": "x is not an int: 0.1",
        "line 4": "x is not an int: 'x'",
        "line 6": "x is too large for int64: 9223372036854775808",
    }


def test_an_inferred_integer_too_large_for_int64_is_kept_as_text(mill):
    assert mill(numbered(5, 2**63)).column("x") == {0: ["5"], 1: [str(2**63)]}


def test_nan_and_infinity_are_missing_and_overflow_is_rejected(mill):
    dataset = mill(numbered("0.5", "NaN", "Infinity", "-Infinity", "1e39", "1e999", "[1, 1e39]"))
    assert dataset.column("x") == {0: [0.5], 1: [], 2: [], 3: []}
    assert list(reasons(dataset)) == ["line 5", "line 6", "line 7"]


def test_two_fields_with_one_dotted_name(mill):
    dataset = mill('{"id":0,"a.b":1}\n{"id":1,"a":{"b":2}}\n{"id":2,"a.b":3,"a":{"b":4}}')
    assert dataset.column("a.b") == {0: [1], 1: [2]}
    assert reasons(dataset) == {"line 3": "two different fields are both named 'a.b'"}


def test_features_may_have_any_name(mill):
    record = {"id": 1, "place": "a", "label": "b", "position": "c", "": "d", "a b/(c)": "e"}
    assert mill([record]).rows() == [{name: [value] for name, value in record.items()}]


def test_deep_nesting_is_rejected(mill):
    deep = ['{"a":' * depth + "1" + "}" * depth for depth in (150, 50_000)]
    assert set(reasons(mill(numbered(1, *deep))).values()) == {"nested more than 100 levels deep"}


def test_labels_that_look_like_other_things_are_classes(mill):
    values = ['"NA"', '"null"', '"007"', "7", '"a\\nb"', "null", '""']
    dataset = mill(numbered(*values), label="x")
    assert sorted(dataset.manifest["label"]["classes"]) == ["007", "7", "NA", "a\nb", "null"]
    assert dataset.counts == {"read": 7, "written": 5, "rejected": 0, "filtered": 2}


@pytest.mark.parametrize(
    ("values", "feature", "task", "classes"),
    [
        ([10, 2, 2.0], "x", "single_label", ["2", "10"]),
        (range(21), "x", "regression", []),
        ([1, 1.5], "x", "regression", []),
        ([1, 1.5, '""'], "x", "regression", []),
        ([1, 2], "x:float", "regression", []),
        ([*range(21)] * 2, "x:category", "single_label", [str(n) for n in range(21)]),
        (['["b", "a"]', '"a"', "[]"], "x", "multi_label", ["a", "b"]),
    ],
)
def test_the_task_follows_from_the_label(mill, values, feature, task, classes):
    label = mill(numbered(*values), feature=["id", feature], label="x").manifest["label"]
    assert (label["task"], label["classes"]) == (task, classes)


def test_max_classes_keeps_the_commonest(mill):
    values = ['["a", "rare"]', '["a", "b"]', '["b"]', '["a"]', *(f'["c{n}"]' for n in range(30))]
    with pytest.raises(Failure, match=r"31 of the 33 classes .* --max_classes"):
        mill(numbered(*values), label="x")
    dataset = mill(numbered(*values), label="x", max_classes=2, num_shards=3)
    assert dataset.column("x") == {0: ["a"], 1: ["a", "b"], 2: ["b"], 3: ["a"]}
    assert dataset.counts == {"read": 34, "written": 4, "rejected": 0, "filtered": 30}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label": "Specie"}, "--label 'Specie'. Did you mean 'species'"),
        ({"feature": ["id", "specis"]}, "--feature 'specis'. Did you mean 'species'"),
        ({"feature": ["n=size.weigth"]}, "--feature 'n'. Did you mean 'size.weight'"),
        ({"feature": ["size.weight"]}, "write --feature size.weight=size.weight"),
        ({"drop": ["spcies"]}, "--drop 'spcies'. Did you mean 'species'"),
        ({"key": "idd"}, "--key 'idd'. Did you mean 'id'"),
        ({"where": "species == 'dog'"}, "All 2 records were filtered"),
        ({"where": 'species != "dog"'}, "\"dog\" names a field.* write 'dog'"),
        ({"where": 'id > `0` && "cat" == species'}, "write 'cat'"),
    ],
)
def test_a_name_that_no_record_has(mill, tmp_path, settings, message):
    with pytest.raises(Failure, match=message):
        mill([{"id": n, "species": "cat", "size": {"weight": 3}} for n in range(2)], **settings)
    assert not (tmp_path / "out" / "manifest.json").exists()


def test_where_may_compare_quoted_keys(mill):
    rows = [{"id": 0, "a b": 1, "c d": 1}, {"id": 1, "a b": 1, "c d": 2}]
    where = '"a b" == "c d" && "e f" != \'x\' && id != @."g h"'
    assert mill(rows, where=where).column("c d") == {0: [1]}


@pytest.mark.parametrize(
    "table", [{"a": {"0": 1, "1": 2}, "b": {"0": 3, "1": 4}}, {"0": {"a": 1}, "1": {"a": 2}}]
)
def test_a_table_from_pandas_is_not_taken_for_one_record(mill, table):
    with pytest.raises(Failure, match='orient="records"'):
        mill([table])


@pytest.mark.parametrize("content", ["", "[]", "[\n]\n", "\n\n"])
def test_no_records(mill, content):
    with pytest.raises(Failure, match="no records"):
        mill(content)


def test_one_wholly_broken_file_among_many_is_named(tmp_path):
    for day in range(365):
        rows = [{"id": f"{day}-{n}"} for n in range(5)]
        write(tmp_path / "in" / f"{day:03}.jsonl", "{'id': 1}\n" * 5 if day == 200 else rows)
    with pytest.raises(Failure, match=r"5 of the 5 records in .*200\.jsonl"):
        convert(tmp_path / "in", tmp_path / "out")


def test_one_reject_is_allowed_unless_the_rate_is_zero(mill):
    assert mill(numbered(1, 2, "?"), max_reject_rate=0.01).counts["rejected"] == 1
    with pytest.raises(Failure, match="line 3: not valid JSON"):
        mill(numbered(1, 2, "?"), max_reject_rate=0)
    with pytest.raises(Failure, match="2 of the 3 records"):
        mill(numbered(1, "?", "?"), max_reject_rate=0.01)


def test_an_array_that_never_closes_fails_when_read_in_ranges(mill, small_ranges):
    with pytest.raises(FileFault, match="never closes"):
        mill("[\n" + numbered(*[f'"{"x" * 50}"'] * 20_000).replace("\n", ",\n"))


def test_a_truncated_bz2_fails_before_any_worker_starts(mill, tmp_path):
    with pytest.raises(FileFault, match=r"in\.bz2 does not end as a bz2 file does"):
        mill(bz2.compress(numbered(*range(100)).encode())[:-5], name="in.bz2")
    assert not (tmp_path / "out").exists()


def test_an_object_stored_with_gzip_content_encoding(bucket, tmp_path):
    from google.cloud import storage

    name, _, folder = bucket.removeprefix("gs://").partition("/")
    blob = storage.Client().bucket(name).blob(f"{folder}/in.json")
    blob.content_encoding = "gzip"
    blob.upload_from_string(gzip.compress(lines({"id": n} for n in range(50))))
    assert sorted(convert(f"{bucket}/in.json", f"{bucket}/out").column("id")) == list(range(50))
