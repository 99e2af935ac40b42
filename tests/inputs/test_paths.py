import json

import jmespath
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.errors import BadSettings
from pipeline.inputs import paths

keys = st.sampled_from("abc")
values = st.recursive(
    st.sampled_from([None, True, False, 0, 1, 1.5, "", "x"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner),
    max_leaves=14,
)
steps = st.sampled_from([".a", ".b", "[]", "[*]", "[0]", "[-1]", "[1:]", ".*", "[?b]", "[?a=='x']"])
chains = st.builds(lambda key, more: key + "".join(more), keys, st.lists(steps, max_size=4))
forms = ["{} || {}", "{} && {}", "!({}) || {}", "{} == {}", "({} || {}).a", "{} | {}", "[{}, {}]"]
forms += ["{} == 'x' && {} != 'x'", "not_null({}, {})", "{{k: {}, l: {}}}.k", "({}).a || {} == `1`"]
expressions = chains | st.builds(str.format, st.sampled_from(forms), chains, chains)


@settings(max_examples=1500)
@given(st.lists(expressions, min_size=1, max_size=2), st.dictionaries(keys, values, min_size=2))
def test_compiled_paths_on_a_partial_parse_agree_with_jmespath(expressions, record):
    nodes = [paths.parse(expression) for expression in expressions]
    partial = msgspec.json.decode(json.dumps(record), type=paths.record_type(paths.needed(nodes)))
    for expression, node in zip(expressions, nodes, strict=True):
        assert repr(paths.compile_node(node)(partial)) == repr(jmespath.search(expression, record))


def test_only_the_keys_that_a_path_touches_are_needed():
    nodes = map(paths.parse, ["labels.en.value || labels.mul.value", "claims.P31[].id"])
    labels = {"en": {"value": None}, "mul": {"value": None}}
    assert paths.needed(nodes) == {"labels": labels, "claims": {"P31": {"id": None}}}


def test_a_function_of_a_missing_value_is_missing():
    assert paths.compile_node(paths.parse("length(tags)"))({}) is None


@pytest.mark.parametrize(
    ("expression", "message"),
    [("size > 10", "a number in backticks"), ("lenght(a)", "Did you mean 'length'")],
)
def test_a_bad_expression_says_how_to_write_it(expression, message):
    with pytest.raises(BadSettings, match=message):
        paths.parse(expression)
