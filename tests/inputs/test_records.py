"""Every layout of JSON gives the same raw records."""

import bz2
import gzip
import json
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.dataset import storage
from pipeline.errors import FileFault
from pipeline.inputs import documents, records
from pipeline.inputs.source import Source

tricky = st.text('ab"\\[]{},:\n\u2028é', max_size=6)
values = st.recursive(
    st.none() | st.integers() | tricky,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(tricky, inner, max_size=3),
    max_leaves=6,
)
objects = st.lists(st.dictionaries(tricky, values, max_size=3), min_size=1, max_size=6)


def each(rows, **options):
    return [json.dumps(row, ensure_ascii=False, **options) for row in rows]


LAYOUTS = {
    "lines": lambda rows: "\n".join(each(rows)) + "\n",
    "lines, CRLF and blanks": lambda rows: "\r\n" + "\r\n\r\n".join(each(rows)),
    "lines, CR": lambda rows: "\r".join(each(rows)),
    "array of lines": lambda rows: "[\n" + ",\n".join(each(rows)) + "\n]\n",
    "comma before ]": lambda rows: "[\n" + ",\n".join(each(rows)) + ",\n]",
    "leading commas": lambda rows: "[\n " + "\n,".join(each(rows)) + "\n]",
    "glued brackets": lambda rows: "[" + ",\n".join(each(rows)) + "]",
    "glued end": lambda rows: "[\n" + ",\n".join(each(rows)) + "]",
    "one line": lambda rows: json.dumps(rows),
    "pretty array": lambda rows: json.dumps(rows, indent=2),
    "unindented array": lambda rows: json.dumps(rows, indent=0),
    "pretty objects": lambda rows: "\n".join(each(rows, indent=2)),
    "objects on one line": lambda rows: "".join(each(rows)),
    "short then pretty": lambda rows: (
        "[\n" + ",\n".join(each(rows[:1]) + each(rows[1:], indent=1)) + "\n]"
    ),
    "an array a line": lambda rows: "\n".join(each([[row] for row in rows])),
    "arrays joined": lambda rows: "".join(f"[\n{line}\n]" for line in each(rows)),
}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("records") / "input.json"


def read(path, data=None, range_bytes=None, array=None):
    if data is not None:
        path.write_bytes(data)
    entry = storage.stat(str(path))
    source = Source(entry.path, entry.size, entry.stamp)
    readers = [records.Reader(part, array) for part in records.split(source, array, range_bytes)]
    found = [record for reader in readers for batch in reader.batches() for record in batch.records]
    records.check_receipts(source, [reader.receipt() for reader in readers])
    return found


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=25)
@given(objects, st.sampled_from([bytes, gzip.compress, bz2.compress]), st.integers(7, 200))
def test_every_layout_gives_the_same_records(file, layout, rows, compress, range_bytes):
    found = read(file, compress(LAYOUTS[layout](rows).encode()), range_bytes)
    assert [json.loads(record) for record in found] == rows


@pytest.mark.parametrize("layout", ["lines", "array of lines", "pretty array"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_byte_order_marks_and_windows_encodings(file, layout, encoding):
    rows = [{"name": "Zoë"}, {"name": "李"}]
    found = read(file, LAYOUTS[layout](rows).encode(encoding), 9)
    assert [json.loads(record) for record in found] == rows


@pytest.mark.parametrize("layout", ["lines", "array of lines"])
def test_one_record_a_line_is_split_between_workers(file, layout):
    file.write_text(LAYOUTS[layout]([{"n": n} for n in range(100)]))
    entry = storage.stat(str(file))
    assert len(records.split(Source(entry.path, entry.size, entry.stamp), None, 100)) >= 10


@given(objects, values, st.integers(1, 20), st.sampled_from([None, 2]))
def test_records_under_a_path_at_any_chunk_size(rows, noise, size, indent):
    document = {"items": [noise], 'x"data': {"items": [1]}, "data": {"a": noise, "items": rows}}
    text = json.dumps(document, indent=indent).encode()
    chunks = [text[at : at + size] for at in range(0, len(text), size)]
    found = [json.loads(r) for batch in documents.scan("f", chunks, "data.items") for r in batch]
    assert found == rows


def test_a_wrong_records_path_suggests_the_right_one(file):
    with pytest.raises(
        FileFault, match=r"no array at --records 'feature'. Did you mean 'features'"
    ):
        read(file, b'{"type": "x", "features": [{"a": 1}]}', array="feature")


def test_gzip_members_that_hold_only_a_bracket_or_a_comma(file):
    members = [b"[\n", b'{"a":1}', b",\n", b'{"a":2}', b"\n]\n"]
    assert read(file, b"".join(map(gzip.compress, members))) == [b'{"a":1}', b'{"a":2}']


@pytest.mark.parametrize("layout", ["array of lines", "one line", "pretty array", "glued brackets"])
@settings(max_examples=40)
@given(objects, st.data())
def test_an_array_that_is_cut_anywhere_is_a_fault(file, layout, rows, data):
    text = LAYOUTS[layout](rows).rstrip().encode()
    with pytest.raises(FileFault, match="never closes"):
        read(file, text[: data.draw(st.integers(2, len(text) - 1))], 30)


@settings(max_examples=300)
@given(st.lists(st.integers(0, 9), min_size=4, max_size=8), st.data())
def test_one_broken_line_costs_no_other(file, numbers, data):
    good = [json.dumps({"n": n, "list": [{"a": "b"}]}).encode() for n in numbers]
    at = data.draw(st.integers(0, len(good)))
    broken = good[0][: data.draw(st.integers(1, len(good[0]) - 1))]
    lines = [*good[:at], broken, *good[at:]]
    assert read(file, b"\n".join(lines), 40) == [line.strip(b" ,") for line in lines]


@settings(max_examples=300)
@given(st.text('[]{}",:\\\n 1a', max_size=40))
def test_noise_that_is_valid_json_is_read_as_json_reads_it(file, text):
    try:
        found = read(file, text.encode(), 8)
    except FileFault:
        found = None
    try:
        value = json.loads(text)
    except ValueError:
        return
    if isinstance(value, dict | list):
        assert list(map(json.loads, found)) == (value if isinstance(value, list) else [value])


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"<!DOCTYPE html>\n<p>404", "is not JSON"), (b"\x28\xb5\x2f\xfd....", "is a zstd file")],
)
def test_what_is_not_json_is_named(file, content, message):
    with pytest.raises(FileFault, match=message):
        read(file, content)


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2"])
def test_a_tar_archive_is_refused(file, tmp_path, mode):
    (tmp_path / "a").write_text('{"n": 1}\n' * 9)
    with tarfile.open(tmp_path / "packed", mode) as archive:
        archive.add(tmp_path / "a", "a")
    with pytest.raises(FileFault, match="is a tar archive"):
        read(file, (tmp_path / "packed").read_bytes())


def test_public_dumps_match_the_standard_library(public_data):
    paths = [*(public_data / "wikidata").iterdir(), *(public_data / "json").rglob("*.json*")]
    assert len(paths) == 15
    for path in paths:
        text = {".bz2": bz2.decompress, ".gz": gzip.decompress}.get(path.suffix, bytes)(
            path.read_bytes()
        )
        if path.suffix == ".jsonl":
            expected = [json.loads(line) for line in text.splitlines()]
        else:
            expected = json.loads(text.replace(b",\n]", b"\n]"))
        array = "features" if path.name == "earthquakes.json" else None
        found = read(path, range_bytes=300_000, array=array)
        assert list(map(json.loads, found)) == (expected[array] if array else expected), path
