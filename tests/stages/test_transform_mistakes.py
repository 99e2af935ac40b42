import runpy

import pytest

from pipeline.errors import Failure
from pipeline.stages.transform import mistakes


@pytest.mark.parametrize(
    ("line", "ending"),
    [
        ("from beside import f", "install the module wherever the job runs."),
        ("open(__file__ + '.txt')", "whole path, or install the module wherever the job runs."),
        ("x = y", "at line 1: NameError: name 'y' is not defined"),
        ("raise TypeError('Failed to convert a RaggedTensor')", "makes it dense."),
    ],
)
def test_a_mistake_gets_only_the_hint_that_fits(tmp_path, line, ending):
    source = tmp_path / "mine.py"
    source.write_text(line)
    with pytest.raises(Failure) as failure, mistakes.explained(source, ["x"]):
        runpy.run_path(str(source))
    assert str(failure.value).endswith(ending)
