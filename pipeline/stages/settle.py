"""Settle: one type for each feature over all the units, then the label and the checks.

Units infer types alone. Most then widen by a cast. A unit that a cast would not serve, say one that
read 1.10 as a float where the whole turns out to be text, is extracted again with the right type.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pipeline.dataset.manifest import Counts, Label
from pipeline.errors import Failure
from pipeline.inputs import leaves, records
from pipeline.inputs.values import Kind, Storage, storage_of, storages_of
from pipeline.stages import checks, labels, table, units
from pipeline.stages.extract import Extracted, Task
from pipeline.stages.plan import RESHUFFLE_SHARE, Plan
from pipeline.stages.table import Kinds
from pipeline.stages.units import JsonUnit


@dataclass
class FirstPass:
    results: dict[int, Extracted]
    types: dict[int, dict[str, Storage]]
    """The units to extract again, each with the types to use."""
    wakes_standby: bool


@dataclass
class Harvest:
    results: list[Extracted]
    first_positions: list[int]
    """For each result, the number of lines in its file before it."""
    kinds: Kinds
    label: Label | None
    counts: Counts
    appends: bool
    """The version keeps the previous one's shards: there were only additions, and not too many."""


def first_tasks(plan: Plan, _: object) -> Iterator[Task]:
    for number, unit in enumerate(units.listed(plan.own("units"))):
        yield Task(number, unit, storages_of(plan.rules.declared))


def settle_types(plan: Plan, _: object, extracted: Iterable[Extracted]) -> FirstPass:
    results = {result.number: result for result in extracted}
    kinds = _kinds(plan, results.values())
    types = {}
    for number, result in results.items():
        unfit = {
            name: settled
            for name, kind in sorted(result.tally.kinds.items())
            if (settled := kinds[name].storage) and not kind.casts_to(settled)
        }
        if unfit:
            types[number] = storages_of(plan.rules.declared) | unfit

    added = sum(result.tally.counts.written for result in results.values())
    total = added + (plan.previous.counts.written if plan.previous else 0)
    reshuffles = plan.has_only_additions and plan.num_appended + added > RESHUFFLE_SHARE * total
    return FirstPass(results, types, reshuffles)


def second_tasks(plan: Plan, first: FirstPass) -> Iterator[Task]:
    if first.types:
        for number, unit in enumerate(units.listed(plan.own("units"))):
            if number in first.types:
                yield Task(number, unit, first.types[number])
    if first.wakes_standby:
        standby = units.listed(plan.own("standby"))
        plan.report("read", -1, 0, sum(unit.size for unit in standby))
        for number, unit in enumerate(standby, len(first.results)):
            yield Task(number, unit, storages_of(plan.known_types))


def harvest(plan: Plan, first: FirstPass, again: Iterable[Extracted]) -> Harvest:
    by_number = first.results | {result.number: result for result in again}
    results = [by_number[number] for number in range(len(by_number))]
    appends = plan.has_only_additions and not first.wakes_standby
    all_units = units.load(plan.own("units"))
    all_units += units.load(plan.own("standby")) if first.wakes_standby else []

    first_positions = _join_parts(all_units, results)
    counts = sum((result.tally.counts for result in results), Counts())
    kinds = _kinds(plan, results)
    checks.check_rejects(plan, results, first_positions, appends)
    if not plan.rules.recipe.paths and len(kinds) > leaves.MAX_FEATURES:
        raise Failure(leaves.TOO_MANY)
    if not appends:
        checks.check_found(plan.rules, all_units, results, kinds, counts)

    label = label_of(plan, results, kinds, appends)
    return Harvest(results, first_positions, kinds, label, counts, appends)


def label_of(plan: Plan, results: list[Extracted], kinds: Kinds, appends: bool) -> Label | None:
    if not (name := plan.rules.label):
        return None
    classes: labels.ClassCounts = {}
    for result in results:
        classes = labels.add(classes, result.tally.classes)
    kind = kinds.get(name, Kind(0))
    return labels.decide(name, kind, classes, plan.rules, plan.kept_label, appends)


def _kinds(plan: Plan, results: Iterable[Extracted]) -> Kinds:
    kinds: Kinds = {}
    for result in results:
        table.unite(kinds, result.tally.kinds)
    for name, feature in plan.kept_features.items():
        if kinds.get(name) or plan.has_only_additions:
            is_list = Kind.LIST if feature.is_list else kinds.get(name, Kind(0)) & Kind.LIST
            kinds[name] = Kind.of(storage_of(feature.type)) | is_list
    return kinds


def _join_parts(all_units: list[units.Unit], results: list[Extracted]) -> list[int]:
    """Checks that the parts of each file were all of it, and counts the lines before each."""
    first_positions, receipts, lines = [], [], 0
    for unit, result in zip(all_units, results, strict=True):
        first_positions.append(lines)
        if isinstance(unit, JsonUnit) and result.tally.receipt:
            receipts.append(result.tally.receipt)
            lines += result.tally.receipt.num_positions
            if (part := unit.parts[0]).end == part.source.size:
                records.check_receipts(part.source, receipts)
                receipts, lines = [], 0
    return first_positions
