import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.dataset.manifest import Label
from pipeline.errors import BadRecord
from pipeline.model.answers import Answers


@given(
    scores=st.dictionaries(st.text(), st.floats(0, 1, width=32), min_size=1),
    task=st.sampled_from(["single_label", "multi_label"]),
)
def test_any_class_names_and_scores_survive(scores, task):
    row = list(scores.values())
    first, second = Answers(Label("y", task, list(scores)))(np.array([row, row[::-1]], np.float32))
    answer = json.loads(b"{%b}" % first)
    assert answer["scores"] == pytest.approx(scores, abs=2e-7)
    assert list(json.loads(b"{%b}" % second)["scores"].values()) == pytest.approx(
        row[::-1], abs=2e-7
    )
    over_half = [name for name, score in scores.items() if score >= 0.5]
    assert answer["label"] == (over_half if task == "multi_label" else max(scores, key=scores.get))


@pytest.mark.parametrize("task", ["single_label", "multi_label", "regression"])
def test_a_score_that_is_not_a_number_fails_only_its_record(task):
    answers = Answers(Label("y", task, ["a"]))
    nan, good, infinite = answers(np.array([[np.nan], [0.5], [np.inf]], np.float32))
    assert [good] == answers(np.array([[0.5]], np.float32))
    assert isinstance(nan, BadRecord)
    assert isinstance(infinite, BadRecord)
