import subprocess
import sys
from pathlib import Path

import pytest

from tests.datasets import Dataset, convert
from tests.pictures import draw

ROOT = Path(__file__).parents[2]
PYTHONS = {
    "plain_tensorflow": Path(sys.executable),
    "with_jax": ROOT / ".venv/readers/bin/python",  # It has neither TensorFlow nor shardmill.
}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("readers")
    for seed in range(20):
        draw(folder / f"in/{'ab'[seed % 2]}/{seed}.{'png' if seed % 3 else 'jpg'}", seed)
    convert(folder / "in", folder / "out", compression="gzip", splits="train=1", num_shards=2)
    return folder / "out"


@pytest.mark.parametrize("name", PYTHONS)
def test_the_example_is_in_the_docs_and_reads_every_record(dataset, name):
    program = ROOT / f"examples/readers/{name}.py"
    assert program.read_text() in (ROOT / "docs/other-readers.md").read_text()
    if not PYTHONS[name].exists():
        pytest.skip("`make test` creates the environment for this example")
    output = subprocess.check_output([PYTHONS[name], program, dataset], text=True)
    labels = [row["image/class/text"][0] for row in Dataset(dataset).rows()]
    assert output == f"(20, 224, 224, 3) {labels}\n"
