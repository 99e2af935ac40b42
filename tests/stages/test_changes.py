"""Later runs into the same folder: what they reuse, and what they keep."""

import io
import time

import pytest
from PIL import Image

from pipeline.errors import DataCheckFailed, Failure
from pipeline.inputs import images, leaves
from pipeline.stages.drift import Limits
from tests.datasets import Dataset, convert, write


def day(number, count=100, **fields):
    return [{"id": f"{number}-{n}", "x": n, "y": "mn"[n % 2]} | fields for n in range(count)]


@pytest.fixture
def logs(tmp_path):
    for number in range(5):
        write(tmp_path / "in" / f"{number}.jsonl", day(number))
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_with_nothing_changed_there_is_no_new_version(logs, out):
    first = convert(logs, out)
    assert convert(logs, out).manifest == first.manifest
    assert convert(logs, out, rebuild=True).version != first.version


def test_a_class_that_was_left_out_gets_its_turn_as_it_grows(logs, out):
    convert(logs, out, label="y", max_classes=2)
    in_use = []
    for number in range(5, 9):
        write(logs / f"{number}.jsonl", day(number, y="new"))
        label = convert(logs, out, label="y", max_classes=2).manifest["label"]
        in_use.append(
            [name for name, n in zip(label["classes"], label["counts"], strict=True) if n]
        )
    assert in_use == [["m", "n"]] * 3 + [["m", "new"]]


def test_added_files_go_into_new_shards_until_they_pass_a_quarter(logs, out, tmp_path):
    first = convert(logs, out, label="y")
    write(logs / "5.jsonl", [*day(5, y="a", extra=1), day(0)[0]])
    second = convert(logs, out, label="y")
    assert set(first.shard_paths()) < set(second.shard_paths())
    assert second.manifest["label"]["classes"] == ["m", "n", "a"]
    assert second.manifest["label"]["counts"] == [251, 250, 100]
    assert second.manifest["duplicates"]["repeats"] == 1
    assert second.counts == {"read": 601, "written": 601, "rejected": 0, "filtered": 0}
    assert second.types == first.types | {"extra": "int"}

    write(logs / "6.jsonl", day(6))
    third = convert(logs, out, label="y")
    assert not set(third.shard_paths()) & set(second.shard_paths())
    assert third.manifest["label"]["classes"] == ["m", "n", "a"]
    clean = convert(logs, tmp_path / "clean", label="y")
    assert (third.split_of(), third.counts) == (clean.split_of(), clean.counts)
    assert first.split_of().items() <= second.split_of().items() <= third.split_of().items()


@pytest.mark.parametrize("change", ["edit", "remove", "settings", "lost shard", "lost ledger"])
def test_any_other_change_gives_what_a_clean_run_gives(logs, out, tmp_path, change):
    first, settings = convert(logs, out), {"where": "x > `9`"} if change == "settings" else {}
    if change == "edit":
        write(logs / "2.jsonl", day(2, x=-1))
    elif change == "remove":
        (logs / "2.jsonl").unlink()
    elif change == "lost shard":
        (out / first.shard_paths()[0]).unlink()
    elif change == "lost ledger":
        write(out / "versions" / first.version / "inputs.msgpack.gz", b"\x1f\x8b\x08")
    second = convert(logs, out, **settings)
    assert second.version != first.version
    assert second.by_shard() == convert(logs, tmp_path / "clean", **settings).by_shard()


def test_features_keep_their_type_until_a_rebuild(logs, out):
    convert(logs, out)
    write(logs / "5.jsonl", [*day(5, 98), {"id": "text", "x": "12"}, {"id": "half", "x": 0.5}])
    kept = convert(logs, out)
    assert (kept.types["x"], kept.column("x")["text"]) == ("int", [12])
    assert [reject["reason"] for reject in kept.rejects] == ["x is not an int: 0.5"]

    write(logs / "6.jsonl", day(6, 10, x=0.5))
    with pytest.raises(Failure, match="--rebuild"):
        convert(logs, out)
    assert Dataset(out).manifest == kept.manifest
    assert convert(logs, out, rebuild=True).column("x")["half"] == ["0.5"]


def test_a_class_that_has_gone_keeps_its_index(logs, out):
    write(logs / "a.jsonl", day(9, y="a"))
    convert(logs, out, label="y")
    (logs / "a.jsonl").unlink()
    label = convert(logs, out, label="y").manifest["label"]
    assert (label["classes"], label["counts"]) == (["a", "m", "n"], [0, 250, 250])


def test_a_label_that_means_something_else_starts_afresh(logs, out):
    convert(logs, out, label="y", feature=["id", "y"])
    label = convert(logs, out, label="y", feature=["id", "y=x"]).manifest["label"]
    assert (label["task"], label["classes"]) == ("regression", [])


def test_additions_cannot_pass_the_limit_on_features(logs, out, monkeypatch):
    monkeypatch.setattr(leaves, "MAX_FEATURES", 3)
    convert(logs, out)
    write(logs / "5.jsonl", [{"id": "new", "z": 1}])
    with pytest.raises(Failure, match="leaf fields"):
        convert(logs, out)


def test_a_cell_that_is_no_number_leaves_images_a_regression(tmp_path, out):
    rows = [f"{n}.png,{n}.5" for n in range(9)]
    for n in range(10):
        photo(tmp_path / f"{n}.png", n)
    for cell in ("NA", "unknown"):
        table = write(tmp_path / "ages.csv", "\n".join(["path,age", *rows, f"9.png,{cell}"]))
        dataset = convert(table, out)
        assert (dataset.manifest["label"]["task"], dataset.counts["rejected"]) == ("regression", 1)


def photo(path, shade):
    encoded = io.BytesIO()
    Image.new("RGB", (40, 30), (shade, 255 - shade, 7)).save(encoded, "PNG")
    write(path, encoded.getvalue())


def test_an_unchanged_image_is_not_decoded_again(tmp_path, out, monkeypatch):
    decoded, prepare = [], images.prepare
    monkeypatch.setattr(
        images, "prepare", lambda data, size: decoded.append(size) or prepare(data, size)
    )
    folder = tmp_path / "photos"

    def decodes(**settings):
        decoded.clear()
        dataset = convert(folder, out, **{"image_size": 16} | settings)
        return decoded.count(dataset.manifest["recipe"]["image_size"]), dataset

    for n in range(20):
        photo(folder / "mn"[n % 2] / f"{n}.png", n)
    assert decodes()[0] == 20
    photo(folder / "a" / "new.png", 50)
    assert decodes()[0] == 1
    for n in range(10):
        photo(folder / "a" / f"{n}.png", 60 + n)
    assert decodes()[0] == 10
    photo(folder / "m" / "0.png", 99)
    (folder / "n" / "1.png").unlink()
    count, dataset = decodes(seed=5)
    assert count == 1
    assert {
        (*row["image/class/text"], *row.pop("image/class/label")) for row in dataset.rows()
    } == {
        ("m", 0),
        ("n", 1),
        ("a", 2),
    }
    clean = convert(folder, tmp_path / "clean", image_size=16, seed=5)
    for split in ("train", "eval", "test"):
        ours, theirs = (
            [row | {"image/class/label": 0} for row in d.rows(split)] for d in (dataset, clean)
        )
        assert ours == theirs
    assert decodes(image_size=8)[0] == 30


LIMITS = Limits(0.2, 0.5, 0.2, None)


@pytest.mark.parametrize(
    ("files", "finding"),
    [
        ({"0": [], "1": []}, r"records fell from 500 to 300, by 40\.0%"),
        ({"5": day(5, x=None)}, r"'x' was in 100\.0% of the records, and is in 0\.0% of the added"),
        ({"5": day(5, 400, x=None)}, r"'x' was in 100\.0% .* 0\.0% of the added"),
        ({"5": day(5, 400, y=None)}, r"had the label .* and 0\.0% of the added"),
        ({str(n): day(n, y="m") for n in range(3)}, r"'m' went from 50\.0% to 80\.0%"),
    ],
)
def test_the_data_check_stops_a_version_and_shows_the_numbers(logs, out, files, finding):
    first = convert(logs, out, label="y")
    for name, records in files.items():
        write(logs / f"{name}.jsonl", records)
    with pytest.raises(DataCheckFailed, match=finding):
        convert(logs, out, label="y", limits=LIMITS)
    assert Dataset(out).manifest == first.manifest
    assert convert(logs, out, label="y").version != first.version


def test_the_data_check_notices_that_no_new_input_has_come(logs, out):
    convert(logs, out)
    soon = Limits(0.2, 0.5, 0.2, max_input_age_hours=0.2 / 3600)
    time.sleep(0.2)
    write(logs / "empty.jsonl", "")
    with pytest.raises(DataCheckFailed, match="no new input"):
        convert(logs, out, limits=soon)
    write(logs / "5.jsonl", day(5))
    assert convert(logs, out, limits=soon).counts["written"] == 600
