"""The data check: is a new version so unlike the last that something upstream has broken?"""

import math
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import msgspec

from pipeline.dataset.manifest import Counts, Label, Manifest
from pipeline.errors import DataCheckFailed
from pipeline.inputs.leaves import is_under


class Limits(msgspec.Struct, frozen=True):
    max_record_drop: float
    max_feature_drop: float
    max_class_shift: float
    max_input_age_hours: float | None


def check_age(input_changed: str, limits: Limits) -> None:
    age = datetime.now(UTC) - datetime.fromisoformat(input_changed)
    if limits.max_input_age_hours and age > timedelta(hours=limits.max_input_age_hours):
        raise DataCheckFailed(
            f"There has been no new input for {age / timedelta(hours=1):.3g} hours "
            f"(max_input_age_hours is {limits.max_input_age_hours:g}). "
            "Whatever produces it may have stopped."
        )


def check(previous: Manifest, new: Manifest, limits: Limits, has_only_additions: bool) -> None:
    """Added inputs are judged alone: one bad day would hide behind a good year."""
    findings = [
        *_records(previous.counts, new.counts, limits, has_only_additions),
        *_features(previous, new, limits, has_only_additions),
        *_classes(previous.label, new.label, limits),
    ]
    if findings:
        raise DataCheckFailed(
            f"The new data failed its check, so version {previous.version} stays current:\n"
            + "".join(f"  - {finding}\n" for finding in findings)
            + "Mend the input or, if the change is real, run once with --accept_data."
        )


def _records(before: Counts, now: Counts, limits: Limits, alone: bool) -> Iterator[str]:
    if now.written < before.written * (1 - limits.max_record_drop):
        yield (
            f"records fell from {before.written:,} to {now.written:,}, by "
            f"{1 - now.written / before.written:.1%} "
            f"(max_record_drop is {limits.max_record_drop:g})"
        )
    was = before.written / before.read
    kept, among = now.written - before.written * alone, now.read - before.read * alone
    if _has_fallen(was, kept, among, limits):
        yield (
            f"{was:.1%} of the records had the label and passed the filters, and "
            f"{kept / among:.1%} of {_which(alone)} do "
            f"(max_feature_drop is {limits.max_feature_drop:g})"
        )


def _features(previous: Manifest, new: Manifest, limits: Limits, alone: bool) -> Iterator[str]:
    among = new.counts.written - previous.counts.written * alone
    for name, feature in previous.features.items():
        if is_under(name, new.recipe.drop) or (new.recipe.paths and name not in new.recipe.paths):
            continue  # The user has stopped asking for it.
        was = feature.num_present / previous.counts.written
        present = new.features[name].num_present if name in new.features else 0
        present -= feature.num_present * alone
        if _has_fallen(was, present, among, limits):
            yield (
                f"the feature {name!r} was in {was:.1%} of the records, and is in "
                f"{present / among:.1%} of {_which(alone)} "
                f"(max_feature_drop is {limits.max_feature_drop:g})"
            )


def _classes(before: Label | None, now: Label | None, limits: Limits) -> Iterator[str]:
    if not before or not now or before.name != now.name:
        return
    old, new = _shares(before), _shares(now)
    moves = {name: abs(old.get(name, 0) - new.get(name, 0)) for name in old | new}
    if (shift := sum(moves.values()) / 2) > limits.max_class_shift:
        most = max(moves, key=moves.__getitem__)
        yield (
            f"{shift:.1%} of the labels shifted between classes; {most!r} went from "
            f"{old.get(most, 0):.1%} to {new.get(most, 0):.1%} "
            f"(max_class_shift is {limits.max_class_shift:g})"
        )


def _has_fallen(share: float, count: int, among: int, limits: Limits) -> bool:
    """By more than the limit, and by more than chance would explain among so few records."""
    expected = share * max(among, 0)
    chance = 4 * math.sqrt(expected * (1 - share))
    return among > 0 and expected - count > max(expected * limits.max_feature_drop, chance)


def _which(alone: bool) -> str:
    return "the added records" if alone else "the records now"


def _shares(label: Label) -> dict[str, float]:
    total = sum(label.counts)
    return {name: count / total for name, count in zip(label.classes, label.counts, strict=True)}
