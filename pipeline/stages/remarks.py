"""What is right by the rules, but is often not what the user meant."""

import re
from collections.abc import Iterator, Mapping

from pipeline.dataset.manifest import Feature, Label
from pipeline.errors import printable
from pipeline.report.statistics import Statistics
from pipeline.stages.plan import Plan

_AMOUNT = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")
"""A code, such as 007, is none."""
_FEWEST_AMOUNTS = 20


def on_features(plan: Plan, features: Mapping[str, Feature], measured: Statistics) -> Iterator[str]:
    for name, feature in features.items():
        if name in plan.rules.declared or name not in measured:
            continue
        sample = [value for value in measured[name].sample if isinstance(value, str)]
        others = [value for value in sample if not _AMOUNT.fullmatch(value)]
        if feature.is_identifier and not others:
            continue
        if len(others) < 0.2 * len(sample) and len({*sample} - {*others}) > _FEWEST_AMOUNTS:
            but = f", but for some such as {others[0][:20]!r}" if others else ""
            rebuild = ", with --rebuild" if name in plan.kept_features else ""
            yield (
                f"{printable(name)} is stored as text. Its values look like numbers{but}: "
                f"if they are amounts, write them as numbers or null{rebuild}."
            )


def on_label(label: Label | None) -> Iterator[str]:
    counts = zip(label.classes, label.counts, strict=True) if label else ()
    if empty := [name for name, count in counts if not count]:
        yield (
            f"Earlier versions left {len(empty):,} class(es) with no record, such as {empty[0]!r}. "
            "--rebuild drops them, and numbers the classes anew."
        )
