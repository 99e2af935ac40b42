import json
import re

import pytest

from pipeline.dataset import manifest as manifests
from pipeline.report import dataset_page
from tests.browser import look_at, needs_browser, section
from tests.datasets import convert
from tests.pictures import draw

MARKUP = '"><script>x<img src=x onerror=x>' + "W" * 40


def report(root):
    return root / "versions" / manifests.load(str(root)).version / "report.html"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """The second version of a dataset with rejects, a leak, and markup in its names."""
    folder = tmp_path_factory.mktemp("photos")
    for seed in range(10):
        draw(folder / f"in/train/cat/{seed}.png", seed)
    convert(folder / "in/train", folder / "out", splits="train=1")
    for seed in range(10, 13):
        draw(folder / f"in/train/{MARKUP}/{MARKUP}{seed}.png", seed)
    draw(folder / "in/test/cat/leak.png", 0)
    for name, text in {"1": "one", "2": "two", MARKUP: ""}.items():
        (folder / f"in/train/cat/{name}.jpg").write_text(text)
    convert(folder / "in", folder / "out", splits="train=1", max_reject_rate=0.5)
    return report(folder / "out")


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    records = [
        {"n": n % 3 if n < 90 else None, "kind": "ab"[n % 4 == 0], MARKUP: f"{MARKUP} {n}"}
        for n in range(100)
    ]
    (folder / "in.json").write_text(json.dumps(records))
    convert(folder / "in.json", folder / "out", label="kind", splits="train=1")
    return report(folder / "out")


def test_an_image_dataset(photos):
    page = photos.read_text()
    assert re.search(r"train 13 92.9% .* test 1 7.1%", section(page, "splits"))
    assert section(page, "classes").endswith(f"cat 11 78.6% {MARKUP} 3 21.4%")
    assert section(page, "samples").endswith(f"{MARKUP} cat")
    assert page.count("data:image/png") == 3 + 8
    assert re.search(r"2 not an image.*1\.jpg.*2\.jpg.* 1 empty file", section(page, "rejects"))
    assert re.search(r"split: 1 .* leak .*test \S*/leak.png", section(page, "duplicates"))
    changes = section(page, "changes")
    assert "Records written 10 14 +4" in changes
    assert f"Class {MARKUP} none 3 new" in changes


def test_a_json_dataset(rows):
    page = rows.read_text()
    features = section(page, "features")
    assert "n int Missing in 10 (10.0%) 0 to 2, mean 1 " in features
    assert "kind category label In every record a 75.0% b 25.0%" in features
    assert re.findall(r'title="from (\d): 33.3%"', page) == ["0", "1", "2"]
    assert section(page, "samples").count(MARKUP) == 1 + 5
    assert "No record was rejected" in page
    assert 'id="changes"' not in page


def test_the_page_stays_small_however_many_classes_and_features(rows):
    root = str(rows.parents[2])
    before, after = manifests.load(root), manifests.load(root)
    after.label.classes = [f"class {n}" for n in range(20_000)]
    after.label.counts = list(range(1, 20_001))
    after.features = {f"f{n}": manifests.Feature("float") for n in range(5000)}
    page = dataset_page.render(root, after, {}, before)
    assert len(page) < 100_000
    assert "The smallest, class 0, has 1." in page
    assert "the first 60 of 5,000" in page


@needs_browser
@pytest.mark.parametrize(("name", "pictures"), [("photos", [12] * 11), ("rows", [])])
def test_in_a_browser_it_fits_and_text_stays_text(request, name, pictures):
    for window in look_at(request.getfixturevalue(name)):
        assert (window["overflow"], window["links"], window["pictures"]) == (0, 0, pictures)
        assert "script" not in window["tags"]
        assert MARKUP in window["text"]
