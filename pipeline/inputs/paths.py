"""JMESPath, compiled for speed.

`jmespath` parses each expression. The common kinds of node become closures, about ten times faster
than its interpreter, which still evaluates the rest. `needed` works out which keys the expressions
can touch, so that the JSON parser skips all the others.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypedDict

import jmespath
from jmespath.exceptions import JMESPathError, JMESPathTypeError
from jmespath.functions import Functions
from jmespath.visitor import TreeInterpreter

from pipeline.errors import BadSettings, suggest

Node = Any
Evaluate = Callable[[Any], Any]
Needs = dict[str, "Needs"] | None
"""The keys needed from an object, or from each object in an array. None is the whole value."""

_CHAINS = ("subexpression", "index_expression", "pipe")
_OPERATORS = ("comparator", "or_expression", "and_expression", "not_expression")
_INTERPRETER = TreeInterpreter()


def parse(expression: str) -> Node:
    try:
        node = jmespath.compile(expression).parsed
    except JMESPathError as error:
        raise BadSettings(
            f"{expression!r} is not valid JMESPath: {error}\n"
            "Put a key that has spaces or dashes in double quotes, text in single quotes, "
            "and a number in backticks, as in: \"my-key\" == 'text' && size > `10`"
        ) from None
    _check_functions(node, expression)
    return node


def _check_functions(node: Node, expression: str) -> None:
    known = Functions.FUNCTION_TABLE
    if node["type"] == "function_expression" and node["value"] not in known:
        name = node["value"]
        raise BadSettings(f"{expression!r}: JMESPath has no {name}().{suggest(name, known)}")
    for child in node["children"]:
        if isinstance(child, dict):
            _check_functions(child, expression)


def doubtful_keys(expression: str) -> Iterator[str]:
    """Those in double quotes that are compared with another key, and so may be meant as text."""
    nodes = [parse(expression)]
    for node in nodes:
        children = [child for child in node["children"] if isinstance(child, dict)]
        if node["type"] == "comparator" and all(each["type"] != "literal" for each in children):
            keys = (each["value"] for each in children if each["type"] == "field")
            yield from (key for key in keys if json.dumps(key, ensure_ascii=False) in expression)
        nodes += children if node["type"] in _OPERATORS else []


def is_true(value: Any) -> bool:
    """JMESPath's truth, in which 0 is true."""
    return bool(value) or (value is not False and value == 0)


def compile_node(node: Node) -> Evaluate:
    kind = node["type"]
    constant = node.get("value")
    if kind == "field":
        return lambda value: value.get(constant) if type(value) is dict else None
    if kind == "literal":
        return lambda _: constant
    if kind in ("identity", "current"):
        return lambda value: value
    if kind in _CHAINS:
        return _chain([compile_node(child) for child in node["children"]])
    if kind == "flatten":
        return _chain([compile_node(node["children"][0]), _flatten])
    if kind in ("projection", "filter_projection"):
        return _project(*map(compile_node, node["children"]))
    if kind == "not_expression":
        operand = compile_node(node["children"][0])
        return lambda value: not is_true(operand(value))
    if kind in _OPERATORS:
        left, right = map(compile_node, node["children"])
        if kind == "or_expression":
            return lambda value: found if is_true(found := left(value)) else right(value)
        if kind == "and_expression":
            return lambda value: right(value) if is_true(found := left(value)) else found
        other = node["children"][1]
        if constant in ("eq", "ne") and other["type"] == "literal" and type(other["value"]) is str:
            text, wanted = other["value"], constant == "eq"
            return lambda value: (left(value) == text) == wanted
    return lambda value: _interpret(node, value)


def _interpret(node: Node, value: Any) -> Any:
    try:
        return _INTERPRETER.visit(node, value)
    except JMESPathTypeError as error:
        if error.current_value is None:  # length(tags) of a record with no tags is missing too.
            return None
        raise


def _chain(steps: list[Evaluate]) -> Evaluate:
    def evaluate(value: Any) -> Any:
        for step in steps:
            value = step(value)
        return value

    return evaluate


def _flatten(value: Any) -> Any:
    if type(value) is not list:
        return None
    return [inner for item in value for inner in (item if type(item) is list else (item,))]


def _project(base: Evaluate, each: Evaluate, condition: Evaluate | None = None) -> Evaluate:
    def evaluate(value: Any) -> Any:
        items = base(value)
        if type(items) is not list:
            return None
        if condition:
            items = [item for item in items if is_true(condition(item))]
        return [found for found in map(each, items) if found is not None]

    return evaluate


def needed(nodes: Iterable[Node]) -> Needs:
    return _merge(*(_needs(node, None) for node in nodes))


def _needs(node: Node, of_result: Needs) -> Needs:
    kind, children = node["type"], node["children"]
    if kind == "field":
        return {node["value"]: of_result}
    if kind == "literal":
        return {}
    if kind in ("identity", "current", "index", "slice"):
        return of_result
    if kind == "filter_projection":
        base, each, condition = children
        return _needs(base, _merge(_needs(each, of_result), _needs(condition, None)))
    if kind in (*_CHAINS, "flatten", "projection"):
        for child in reversed(children):
            of_result = _needs(child, of_result)
        return of_result
    if kind == "value_projection":
        return _needs(children[0], None)
    if kind in (*_OPERATORS, "function_expression", "multi_select_list"):
        return needed(children)
    return None


def _merge(*needs: Needs) -> Needs:
    merged: dict[str, Needs] = {}
    for need in needs:
        if need is None:
            return None
        for key, inner in need.items():
            merged[key] = _merge(merged[key], inner) if key in merged else inner
    return merged


def record_type(needs: Needs) -> Any:
    """The type that makes msgspec decode an object's needed keys and skip the rest."""
    if needs is None:
        return dict
    fields = {key: _value_type(inner) for key, inner in needs.items()}
    return TypedDict("Needed", fields, total=False)  # type: ignore[operator]


def _value_type(needs: Needs) -> Any:
    if needs is None:
        return Any
    item = record_type(needs) | str | int | float | bool | None
    return item | list[item | list]  # type: ignore[valid-type]
