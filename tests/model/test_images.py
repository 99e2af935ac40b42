"""A model of images, through `predict` and `serve`."""

import base64
import json
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from tests import trained
from tests.commands import shardmill

ORIENTATION = 0x0112


def picture(dark_side, seed):
    pixels = np.random.default_rng(seed).integers(170, 230, (64, 64, 3), np.uint8)
    pixels[np.s_[:32] if dark_side == "top" else np.s_[:, :32]] -= 150
    return Image.fromarray(pixels)


@pytest.fixture(scope="module")
def sides(tmp_path_factory):
    """It tells pictures apart by which way up they are."""
    folder = tmp_path_factory.mktemp("sides")
    for side in "top", "left":
        (folder / "photos" / side).mkdir(parents=True)
        for seed in range(40):
            picture(side, seed).save(folder / "photos" / side / f"{seed}.jpg")
    data = trained.dataset(folder / "photos", folder / "data", image_size=16)
    trained.train(data, folder / "job", "--backbone=none", "--epochs=8")
    names = [record["image/filename"][0].decode() for record in trained.stored(data, "test")]
    return SimpleNamespace(
        model=folder / "job" / "model",
        figures=trained.metrics(folder / "job")["test"],
        photos=folder / "photos",
        paths=[folder / "photos" / name for name in names],
        truths=[name.split("/")[0] for name in names],
    )


def test_a_beam_job_agrees_with_evaluation_and_treats_odd_files_as_training_would(sides, tmp_path):
    odd, output = tmp_path / "odd", tmp_path / "predictions.jsonl"
    odd.mkdir()
    exif = Image.Exif()
    exif[ORIENTATION] = 6
    sideways = picture("top", 99).transpose(Image.Transpose.ROTATE_90).convert("CMYK")
    sideways.save(odd / "a sideways.jpg", exif=exif)
    (odd / "b.jpg").write_text("<html>Not found</html>")
    sideways.save(odd / "c as stored.jpg")
    inputs = "--input", sides.photos, "--input", odd
    runner = "--runner=DirectRunner", "--direct_num_workers=2"
    shardmill("predict", "--model", sides.model, *inputs, "--output", output, *runner)

    results = {r["source"]: r for r in map(json.loads, output.read_text().splitlines())}
    in_order = [*sorted(map(str, sides.photos.glob("*/*"))), *sorted(map(str, odd.iterdir()))]
    assert list(results) == in_order
    assert [results[path].get("label") for path in in_order[-3:]] == ["top", None, "left"]
    assert "error" in results[in_order[-2]]
    trained.assert_agrees([results[str(p)] for p in sides.paths], sides.truths, sides.figures)


def test_serve_takes_base64_and_nothing_that_names_a_file(sides):
    instances = [{"b64": base64.b64encode(path.read_bytes()).decode()} for path in sides.paths]
    with trained.serving("--model", sides.model) as server:
        trained.assert_agrees(server.predict(instances), sides.truths, sides.figures)
        assert server.predict([{"image_bytes": instances[0]}])[0]["label"] == sides.truths[0]
        path = str(sides.paths[0])
        encoded_path = base64.b64encode(path.encode()).decode()
        for instance in path, {"path": path}, {"b64": f"file://{path}"}, {"b64": encoded_path}, {}:
            status, reply = server.ask("/predict", {"instances": [instances[0], instance]})
            assert status == 400
            assert reply["error"].startswith("instances[1]: ")
