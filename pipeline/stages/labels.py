"""Labels: counting them, choosing the task and the classes, and applying that choice."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.dataset.manifest import Label, Task
from pipeline.errors import Failure
from pipeline.inputs.values import Kind, lists_of
from pipeline.stages.rules import MAX_NUMERIC_CLASSES, Rules

MAX_CLASSES = 1_000_000
ClassCounts = dict[str, int] | None


def without_blanks(column: pa.Array) -> pa.Array:
    """An empty string is no label."""
    items = _items(column)
    if items.type != pa.binary() or pc.min(pc.binary_length(items)).as_py() != 0:
        return column
    return keep_items(column, pc.not_equal(items, b""))


def keep_items(column: pa.Array, wanted: pa.Array) -> pa.Array:
    """The column with only the wanted ones of its values. A row with none left is null."""
    if not pa.types.is_list(column.type):
        return pc.if_else(wanted, column, None)
    rows = pc.list_parent_indices(column).filter(wanted).to_numpy()
    return lists_of(column.flatten().filter(wanted), np.bincount(rows, minlength=len(column)))


def count(column: pa.Array) -> ClassCounts:
    items = _items(column)
    if pa.types.is_floating(items.type) and not pc.all(pc.equal(pc.floor(items), items)).as_py():
        return None
    if pa.types.is_floating(items.type):
        items = pc.add(items, pa.scalar(0, items.type))  # Makes -0 the same as 0.
    values, counts = items.value_counts().flatten()
    return dict(zip(map(_name, values.to_pylist()), counts.to_pylist(), strict=True))


def add(total: ClassCounts, more: ClassCounts) -> ClassCounts:
    if total is None or more is None:
        return None
    for name, number in more.items():
        total[name] = total.get(name, 0) + number
    return total if len(total) <= MAX_CLASSES else None


def indexes(column: pa.Array, classes: dict[str, int]) -> pa.Array:
    """The class of each value in the column, flattened, and null where it is not in `classes`."""
    coded = _items(column).dictionary_encode()
    found = [classes.get(_name(value)) for value in coded.dictionary.to_pylist()]
    return pa.array(found, pa.int64()).take(coded.indices)


def decide(
    name: str, kind: Kind, counts: ClassCounts, rules: Rules, kept: Label | None, appends: bool
) -> Label:
    """The label of a new version. If it `appends`, the counts are of the added records alone.

    A class with a count of 0 is known from an earlier version, but no record has it now.
    """
    task = task_of(name, kind, counts, rules, kept)
    if task == "regression":
        return Label(name, task)
    if counts is None:
        raise Failure(
            f"The label {name!r} cannot be classes: it has fractions, or over {MAX_CLASSES:,} "
            f"values. For regression it must be one number a record (--feature {name}:float)"
            + (", and the previous version's classes must go (--rebuild)." if kept else ".")
        )

    if kind.storage == "float" and any(abs(int(label)) >= 2**24 for label in counts):
        raise Failure(
            f"The classes of {name!r} are too large for float32 to tell apart, and some are "
            f"written with a point. Declare the type: --feature {name}:int"
        )

    old = dict(zip(kept.classes, kept.counts, strict=True)) if kept else {}
    totals = {label: number if appends else 0 for label, number in old.items()}
    in_use = {label for label, number in totals.items() if number}
    commonest = sorted(counts.keys() - in_use, key=lambda label: (-counts[label], label))
    room = max(rules.max_classes - len(in_use), 0) if rules.max_classes else len(commonest)
    chosen = in_use | set(commonest[:room])
    for label in sorted(chosen, key=_natural):
        totals[label] = totals.get(label, 0) + counts.get(label, 0)

    once = sum(number == 1 for number in totals.values())
    if not rules.max_classes and once > max(len(chosen) / 2, MAX_NUMERIC_CLASSES):
        raise Failure(
            f"{once:,} of the {len(chosen):,} classes of {name!r} have only one record, so no "
            "model could learn them. If it is the right label, keep its commonest classes with "
            "--max_classes N."
        )
    return Label(name, task, list(totals), list(totals.values()))


def task_of(name: str, kind: Kind, counts: ClassCounts, rules: Rules, kept: Label | None) -> Task:
    declared = rules.declared.get(name)
    if kind & Kind.LIST:
        return "multi_label"
    if declared == "float":
        return "regression"
    if kind.storage == "text" or rules.max_classes:
        return "single_label"
    if kept:
        return "regression" if kept.task == "regression" else "single_label"
    few = counts is not None and len(counts) <= MAX_NUMERIC_CLASSES
    return "single_label" if few else "regression"


def _items(column: pa.Array) -> pa.Array:
    return column.flatten() if pa.types.is_list(column.type) else column


def _name(value: bytes | float) -> str:
    return value.decode() if isinstance(value, bytes) else str(int(value))


def _natural(label: str) -> tuple[bool, int, str]:
    """Sorts 2 before 10."""
    is_number = label.isascii() and label.removeprefix("-").isdigit() and len(label) < 40
    return not is_number, int(label) if is_number else 0, label
