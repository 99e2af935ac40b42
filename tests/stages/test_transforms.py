import bz2

import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that, equal_to

from pipeline.errors import FileFault
from pipeline.stages.settings import Settings
from pipeline.stages.transforms import PrepareImages, Preprocess, ReadLines
from tests.datasets import Dataset, write

LINES = [b"%d" % (n * 7919) for n in range(40_000)]
PACKED = bz2.compress(b"\r\n".join(LINES), 1)


def test_read_lines_reads_one_bz2_stream_in_ranges(tmp_path):
    write(tmp_path / "a.bz2", PACKED)
    write(tmp_path / "b.txt", b"plain\n\n")
    with beam.Pipeline("FnApiRunner") as pipeline:
        lines = pipeline | ReadLines(f"{tmp_path}/*", range_bytes=20_000) | beam.combiners.ToList()
        assert_that(lines | beam.Map(sorted), equal_to([sorted([*LINES, b"plain", b""])]))


def test_read_lines_fails_on_a_damaged_first_mark(tmp_path):
    write(tmp_path / "a.bz2", PACKED[:5] + b"?" + PACKED[6:])
    with pytest.raises(FileFault, match="at byte 4"), beam.Pipeline("FnApiRunner") as pipeline:
        _ = pipeline | ReadLines(f"{tmp_path}/a.bz2", range_bytes=20_000)


def test_prepare_images_parts_pictures_from_rejects(public_data):
    photo = (public_data / "image-formats/exif-orientation/Landscape_6.jpg").read_bytes()
    with beam.Pipeline("FnApiRunner") as pipeline:
        prepared = pipeline | beam.Create([("a", photo), ("b", b"<html>")]) | PrepareImages(size=60)
        sizes = prepared.pictures | beam.MapTuple(lambda name, p: (name, p.height, p.width))
        assert_that(sizes, equal_to([("a", 60, 90)]), label="pictures")
        assert_that(prepared.rejects | beam.Map(lambda reject: reject.source), equal_to(["b"]))


def test_preprocess_publishes_from_inside_a_users_pipeline(tmp_path):
    dump = write(tmp_path / "in.jsonl", [{"id": n} for n in range(30)])
    with beam.Pipeline("FnApiRunner") as pipeline:
        version = pipeline | Preprocess(Settings(input=[str(dump)], output=str(tmp_path / "out")))
        assert_that(version | beam.Map(lambda name: name[:5]), equal_to(["v0001"]))
    assert sorted(Dataset(tmp_path / "out").column("id")) == list(range(30))
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "manifest.json",
        "versions",
    ]
