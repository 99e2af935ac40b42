"""Reasons not to publish, found once everything is read and before any shard is written."""

import functools
import math
import shlex
from collections.abc import Sequence

from pipeline.dataset.manifest import Counts, Reject
from pipeline.errors import Failure, suggest
from pipeline.inputs import paths, survey
from pipeline.stages.extract import Extracted
from pipeline.stages.plan import Plan
from pipeline.stages.rules import Rules
from pipeline.stages.table import Kinds
from pipeline.stages.units import JsonUnit, Unit

_LARGE_DATASET = 1000


def check_rejects(
    plan: Plan, results: Sequence[Extracted], first_positions: Sequence[int], appends: bool
) -> None:
    totals: dict[str, tuple[int, int]] = {}
    examples: dict[str, Reject] = {}
    for result, first_position in zip(results, first_positions, strict=True):
        for name, group in result.tally.groups.items():
            read, rejected = totals.get(name, (0, 0))
            totals[name] = read + group.read, rejected + group.rejected
            if group.example and name not in examples:
                examples[name] = group.example.describe(first_position)

    before = plan.previous.counts if appends and plan.previous else Counts()
    overall = sum((result.tally.counts for result in results), before)
    if appends and plan.rules.recipe.kind == "images" and plan.kept_label:
        # A class is judged with the images that it already has, as a clean run would judge it.
        for name, size in zip(plan.kept_label.classes, plan.kept_label.counts, strict=True):
            if (group_name := f"the class {name!r}") in totals:
                totals[group_name] = totals[group_name][0] + size, totals[group_name][1]
    worst_first = sorted(examples, key=lambda name: -totals[name][1] / totals[name][0])
    suspects = [(name, *totals[name], [examples[name]]) for name in worst_first]
    suspects.append(("the input", overall.read, overall.rejected, list(examples.values())[:3]))

    rate = plan.max_reject_rate
    for name, read, rejected, shown in suspects:
        if rejected > max(rate * read, 1 if rate else 0):
            raise Failure(
                f"{rejected:,} of the {read:,} records in {name} were rejected, more than "
                f"--max_reject_rate {rate:g} allows. Nothing was published. For example:\n"
                + "".join(f"  {r.source}, {r.position}: {r.reason}\n" for r in shown)
                + "Mend the input or a feature's type, or raise --max_reject_rate."
                + (" --rebuild frees the previous version's types." if plan.kept_features else "")
            )


def check_found(
    rules: Rules, units: Sequence[Unit], results: Sequence[Extracted], kinds: Kinds, counts: Counts
) -> None:
    """Everything that the user named exists, and there is something to write."""
    if not counts.read:
        raise Failure("The input has no records, so nothing was published.")
    if counts.rejected == counts.read:
        example = next(g.example for r in results for g in r.tally.groups.values() if g.example)
        raise Failure(f"Every record was rejected, such as in {example.source}: {example.reason}")
    if rules.recipe.kind == "json":
        check_names(rules, units, results, kinds, counts)
    if not counts.written:
        raise Failure(
            f"All {counts.filtered:,} records were filtered out, so nothing was published. "
            "Check --where and --sample, and that the records have the label."
        )
    _check_shares(rules, units, results)


def check_names(
    rules: Rules, units: Sequence[Unit], results: Sequence[Extracted], kinds: Kinds, counts: Counts
) -> None:
    @functools.cache
    def sample() -> list[dict]:
        parts = (part for unit in units if isinstance(unit, JsonUnit) for part in unit.parts)
        return survey.first_records(parts, rules.recipe.records)

    recipe = rules.recipe
    if counts.read == 1 and not recipe.records and (array := survey.records_array(sample())):
        raise Failure(
            f"The input is a single JSON document, whose records seem to be under {array!r}. "
            f"Say so with --records {shlex.quote(array)}"
        )
    if counts.read == 1 and survey.is_table(sample()):
        raise Failure(
            "The input is a single JSON document, which holds a table by column or by index. "
            'Save it as records, in pandas with to_json(orient="records", lines=True).'
        )
    for key in paths.doubtful_keys(recipe.where) if recipe.where else ():
        if not any(key in record for record in sample()):
            raise Failure(
                f'In --where, "{key}" names a field, which the first records lack. For text, '
                f"write '{key}'; for a rare field, @.\"{key}\"."
            )
    if recipe.where and not counts.written and not any(kinds.values()):
        return

    dropped = set().union(*(result.tally.dropped for result in results))
    named = [("--label", rules.label), ("--key", rules.splitting.key)]
    named += [("--feature", name) for name in recipe.paths]
    missing = [(flag, name) for flag, name in named if name and not kinds.get(name)]
    missing += [("--drop", name) for name in recipe.drop if name not in dropped]
    if missing:
        flag, name = missing[0]
        path = recipe.paths.get(name, name).strip('"')
        known = survey.paths(sample()) if recipe.paths else kinds
        hint = suggest(path, set(known) - {path}) or " --dry_run shows the fields that there are."
        if path in known and recipe.paths:
            hint = f" For the nested field, write --feature {shlex.quote(f'{name}={path}')}"
        raise Failure(f"No record has a value for {flag} {name!r}.{hint}")
    if counts.written and not any(kinds.values()):
        raise Failure("The records have no values, so nothing was published.")


def _check_shares(rules: Rules, units: Sequence[Unit], results: Sequence[Extracted]) -> None:
    """With the default key, a split far from its share means that the key repeats."""
    if rules.splitting.key:
        return
    names = rules.split_names
    sizes, expected, divided = [0] * len(names), [0.0] * len(names), 0
    for unit, result in zip(units, results, strict=True):
        shares = rules.shares(unit.split)
        if len(shares) > 1:
            divided += result.tally.counts.written
            for name, share in shares.items():
                sizes[names.index(name)] += result.tally.split_sizes.get(names.index(name), 0)
                expected[names.index(name)] += share * result.tally.counts.written
    for name, size, wanted in zip(names, sizes, expected, strict=True):
        smaller_side = min(wanted, divided - wanted)
        far = max(smaller_side / 2, 6 * math.sqrt(max(smaller_side, 1)))
        if divided >= _LARGE_DATASET and abs(size - wanted) > far:
            default = "id, or its features" if rules.recipe.kind == "json" else "bytes"
            raise Failure(
                f"The {name} split would get {size / divided:.1%} of the records, not "
                f"{wanted / divided:.1%}. A record's split follows from its {default}, and many "
                "records have the same. Name a field that tells them apart with --key."
            )
