"""The docs' commands, run as they are written."""

import bz2
import os
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.datasets import lines, write
from tests.trained import write_colours

CHECKOUT = Path(__file__).parents[2]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
NEEDS_MORE = re.compile(r"^make |gs://|PUBLIC_DATA|shardmill serve", re.MULTILINE)
"""Set-up, the cloud, benchmarks and the server each have tests of their own."""


def question(number):
    topic = ["bread", "bikes"][number % 2]
    return {
        "id": number,
        "title": f"on {topic} {number}",
        "stats": {"views": number},
        "topic": topic,
    }


def entity(number):
    claim = {"mainsnak": {"datavalue": {"value": {"numeric-id": number % 3}}}}
    labels = {"en": {"value": f"thing {number}"}}
    return {"id": f"Q{number}", "type": "item", "labels": labels, "claims": {"P31": [claim]}}


@pytest.fixture
def home(tmp_path):
    """A folder with the files that the docs speak of."""
    write_colours(tmp_path / "photos", range(20))
    write(tmp_path / "latest-all.json.bz2", bz2.compress(lines(map(entity, range(50)))))
    write(tmp_path / "questions/2025.jsonl", map(question, range(200)))
    write(tmp_path / "questions/2026.jsonl", map(question, range(200, 240)))
    for name in (".venv", "examples", "run_preprocess.py", "run_train.sh"):
        (tmp_path / name).symlink_to(CHECKOUT / name)
    return tmp_path


def run(home, *command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        command, cwd=home, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{command[-1]}\n{done.stderr}"
    return done.stdout


def follow(page, home):
    """Saves the page's config files and runs its commands. Returns what they printed."""
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", (CHECKOUT / page).read_text(), re.M | re.S)
    for language, text in blocks:
        if language == "yaml" and text.startswith("# "):
            write(home / text.split()[1], text)
    commands = [text for language, text in blocks if language == "sh"]
    printed = [run(home, "bash", "-ec", text) for text in commands if not NEEDS_MORE.search(text)]
    if programs := [text for language, text in blocks if language == "python"]:
        printed.append(run(home, "python", "-c", "\n".join(programs)))
    return "".join(printed)


def test_preprocessing(home):
    printed = follow("docs/preprocess.md", home)
    assert "Read all 50 records" in printed
    assert "240 read: 240 written" in printed


def test_library_and_inspecting(home):
    shutil.copy(next(home.glob("photos/red/*.png")), home / "photos/red/as-jpeg.jpg")
    printed = follow("docs/library.md", home)
    assert printed.startswith("50\nas-jpeg.jpg 20\nCounts(read=61, written=61")
    assert "(32, 224, 224, 3) (32,)" in printed
    shutil.copytree(next(home.glob("out/photos/versions/*")), home / "theirs")
    assert "green" in follow("docs/inspect.md", home)


@pytest.mark.slow
def test_readme_and_training(home):
    assert follow("README.md", home).count('"scores"') == 60
    shutil.rmtree(home / "jobs")
    follow("docs/training.md", home)
    assert (home / "jobs/1/metrics.json").exists()


@pytest.mark.slow
def test_transform_and_predicting(home, public_data):
    shutil.copy(public_data / "json/penguins.json", home)
    write(
        home / "new.jsonl",
        [{"Island": "Biscoe", "Body Mass (g)": 5200, "Flipper Length (mm)": 220}],
    )
    follow("docs/transform.md", home)
    run(home, "./run_train.sh", "--data", "out/penguins", "--job-dir", "jobs/1")
    assert '"label":"Gentoo"' in follow("docs/predict.md", home).replace(" ", "")


@pytest.mark.slow
def test_refreshing(home):
    for inputs in ("questions/2025.jsonl", "questions"):
        run(home, "shardmill", "preprocess", "--input", inputs, "--output", "out/questions")
    assert '"status":"promoted"' in follow("docs/refresh.md", home)


def test_every_python_name_exists():
    text = "".join(page.read_text() for page in PAGES)
    names = set(re.findall(r"`((?:pipeline|trainer)(?:\.\w+){2,})", text))
    assert names
    for name in names:
        pkgutil.resolve_name(name)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings}
