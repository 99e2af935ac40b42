import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.model.server import split


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_instances_keep_their_spelling(encoding):
    body = '{"instances": [{"v": 1.10, "é": "NaN"}, {"a": NaN, "b": -Infinity}]}'
    assert split(body.encode(encoding)) == [
        '{"v": 1.10, "é": "NaN"}'.encode(),
        b'{"a": null, "b": null}',
    ]


@given(st.lists(st.lists(st.sampled_from([*'\\u/"é', "NaN", "\ud83d"])).map("".join)))
def test_any_escapes_survive(texts):
    body = json.dumps({"parameters": float("nan"), "instances": texts}).encode()
    assert split(body) == [json.dumps(text).encode() for text in texts]
