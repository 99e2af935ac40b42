"""Image inputs as users bring them, through the whole pipeline."""

import shutil
from pathlib import Path

import pytest
import tensorflow as tf

from pipeline.errors import Failure
from pipeline.inputs.images import prepare
from tests.datasets import convert
from tests.pictures import draw


def by_name(dataset):
    return {
        row["image/filename"][0]: {**row, "split": split}
        for split in dataset.manifest["splits"]
        for row in dataset.rows(split)
    }


def test_an_uncleaned_folder(tmp_path):
    photos = tmp_path / "photos"
    good = ["cat/a.JPG", "cat/b, [1].JPEG", "dog/é ü.pNg", "dog/deep/d.webp"]
    for seed, name in enumerate([*good, "cat/png.png", "loose.jpg", ".ipynb_checkpoints/a.jpg"]):
        draw(photos / name, seed)
    (photos / "cat/png.png").rename(photos / "cat/png.jpg")
    (photos / "cat/page.jpg").write_text("<html>Not found</html>")
    (photos / "dog/empty.jpg").touch()
    (photos / "dog/half.jpg").write_bytes((photos / "cat/a.JPG").read_bytes()[:-20])
    for junk in ".DS_Store", "cat/._a.jpg", "dog/Thumbs.db", "LICENSE.txt":
        (photos / junk).write_text("junk")
    output = photos / "out"

    with pytest.raises(Failure, match="rejected"):
        convert(photos, output)
    assert not (output / "manifest.json").exists()
    dataset = convert(photos, output, max_reject_rate=0.6)

    assert (dataset.counts["read"], dataset.counts["filtered"]) == (9, 1)
    assert dataset.manifest["label"]["classes"] == ["cat", "dog"]
    records = by_name(dataset)
    assert sorted(records) == sorted([*good, "cat/png.jpg"])
    for name, record in records.items():
        assert record["image/class/text"] == [name[:3]]
        assert record["image/class/label"] == [int(name.startswith("dog"))]
        assert (record["image/height"], record["image/width"]) == ([8], [12])
        assert record["image/format"] == ["png" if "png" in name.lower() else "jpeg"]
    reasons = {Path(r["source"]).name: r["reason"] for r in dataset.rejects}
    assert {name: reason.split(":")[0] for name, reason in reasons.items()} == {
        "page.jpg": "not an image",
        "empty.jpg": "empty file",
        "half.jpg": "damaged image",
    }
    assert convert(photos, output, max_reject_rate=0.6).counts == dataset.counts


def test_copies_share_a_split_and_classes_are_mixed_in_every_shard(tmp_path):
    for seed in range(1000):
        draw(tmp_path / "in" / "ab"[seed // 500] / f"{seed}.png", seed)
    for seed in range(30):
        shutil.copy(tmp_path / f"in/a/{seed}.png", tmp_path / f"in/b/copy{seed}.png")
    dataset = convert(tmp_path / "in", tmp_path / "out", num_shards=4)

    records = by_name(dataset)
    splits = [records[f"a/{seed}.png"]["split"] for seed in range(30)]
    assert [records[f"b/copy{seed}.png"]["split"] for seed in range(30)] == splits
    assert len(set(splits)) > 1
    duplicates = dataset.manifest["duplicates"]
    assert (duplicates["conflicts"], duplicates["leaks"]) == (30, 0)
    for shard in dataset.by_shard():
        assert {record["image/class/label"][0] for record in shard[:20]} == {0, 1}


def test_split_folders_are_followed_and_their_leaks_reported(tmp_path):
    names = ["train/a/0.png", "train/b/1.png", "val/a/2.png", "test/b/3.png"]
    for seed, name in enumerate(names):
        draw(tmp_path / "in" / name, seed)
    shutil.copy(tmp_path / "in/train/b/1.png", tmp_path / "in/test/b/copy.png")
    dataset = convert(tmp_path / "in", tmp_path / "out")

    records = by_name(dataset)
    assert [records[name]["split"] for name in names] == ["train", "train", "eval", "test"]
    [leak] = dataset.lines_of(dataset.manifest["duplicates"]["path"])
    assert leak["is_leak"]
    assert {(Path(copy["source"]).name, copy["split"]) for copy in leak["copies"]} == {
        ("1.png", "train"),
        ("copy.png", "test"),
    }


def labelled(tmp_path, header, rows, **settings):
    for seed in range(len(rows)):
        draw(tmp_path / f"p/{seed}.png", seed)
    text = "".join(f"p/{seed}.png;{row}\r\n" for seed, row in enumerate(rows))
    (tmp_path / "labels.csv").write_text(f"\ufeff{header}\r\n{text}")
    dataset = convert(tmp_path / "labels.csv", tmp_path / "out", **settings)
    records = by_name(dataset)
    return dataset.manifest["label"], [records.get(f"p/{seed}.png") for seed in range(len(rows))]


def test_a_csv_with_several_labels_and_its_own_splits(tmp_path):
    rows = ["train;cat;dog", "test;dog", "val;007", "train;", "test;7"]
    label, records = labelled(tmp_path, "path;split;label", rows)
    assert label["task"] == "multi_label"
    assert [
        r and (r["split"], *(label["classes"][index] for index in r["image/class/label"]))
        for r in records
    ] == [("train", "cat", "dog"), ("test", "dog"), ("eval", "007"), None, ("test", "7")]


def test_a_csv_of_numbers_is_regression_and_its_key_holds_groups_together(tmp_path):
    rows = [f"{number + 0.5};patient{number % 30}" for number in range(90)]
    label, records = labelled(tmp_path, "file;age;patient", rows, label="age", key="patient")
    assert (label["task"], label["name"]) == ("regression", "image/target")
    assert [record["image/target"] for record in records] == [[n + 0.5] for n in range(90)]
    splits = [record["split"] for record in records]
    assert splits == splits[:30] * 3
    assert len(set(splits)) > 1


def test_every_public_image_is_stored_or_rejected_by_name(public_data, tmp_path):
    source = public_data / "image-formats"
    dataset = convert(source, tmp_path, max_reject_rate=0.5)
    rejected = {Path(reject["source"]).name for reject in dataset.rejects}
    assert rejected == {path.name for path in source.glob("pngsuite/x*.png")} | {
        "testorig12.jpg",
        "hpredict_cmyk.tiff",
        "rgb32f_bw.tiff",
        "rgb32f_color.tiff",
    }
    records = by_name(dataset)
    assert sorted(records) == sorted(
        str(path.relative_to(source)) for path in source.glob("*/*.*") if path.name not in rejected
    )
    for name, record in records.items():
        [encoded] = record["image/encoded"]
        assert encoded == prepare((source / name).read_bytes(), 256).encoded
        shape = [*record["image/height"], *record["image/width"], 3]
        assert tf.io.decode_image(encoded).shape == shape


def test_a_folder_in_cloud_storage_gives_the_same_records_as_a_local_one(
    bucket, emulator, tmp_path
):
    for seed in range(12):
        draw(tmp_path / f"in/{'ab'[seed % 2]}/é [{seed}] #?%.jpg", seed)
    shutil.copytree(tmp_path / "in", emulator.local(f"{bucket}/in"))
    local = by_name(convert(tmp_path / "in", tmp_path / "out"))
    assert len(local) == 12
    assert by_name(convert(f"{bucket}/in/", f"{bucket}/out")) == local
