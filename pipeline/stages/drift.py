"""The data check: is a new version so unlike the last that something upstream has broken?"""

from datetime import UTC, datetime, timedelta

import msgspec

from pipeline.dataset.manifest import Label, Manifest
from pipeline.errors import DataCheckFailed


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


def check(previous: Manifest, new: Manifest, limits: Limits) -> None:
    findings = []
    before, now = previous.counts.written, new.counts.written
    if now < before * (1 - limits.max_record_drop):
        findings.append(
            f"records fell from {before:,} to {now:,}, by {1 - now / before:.1%} "
            f"(max_record_drop is {limits.max_record_drop:g})"
        )

    # Added inputs are also judged alone: one bad day would hide behind a good year.
    appended = _shards(previous) <= _shards(new) and now > before
    for name, feature in previous.features.items():
        if name in previous.recipe.paths and name not in new.recipe.paths:
            continue  # The user has stopped asking for it.
        if any(f"{name}.".startswith(f"{dropped}.") for dropped in new.recipe.drop):
            continue
        present = new.features[name].num_present if name in new.features else 0
        was = feature.num_present / before
        if appended:
            present, among, which = present - feature.num_present, now - before, "the added records"
        else:
            among, which = now, "the records now"
        # A rare feature can be absent from a few records by chance.
        if present < was * among * (1 - limits.max_feature_drop) and (1 - was) ** among < 1e-4:
            findings.append(
                f"the feature {name!r} was in {was:.1%} of the records, and is in "
                f"{present / among:.1%} of {which} "
                f"(max_feature_drop is {limits.max_feature_drop:g})"
            )

    if previous.label and new.label and previous.label.name == new.label.name:
        old, fresh = _shares(previous.label), _shares(new.label)
        moves = {name: abs(old.get(name, 0) - fresh.get(name, 0)) for name in old | fresh}
        if (shift := sum(moves.values()) / 2) > limits.max_class_shift:
            most = max(moves, key=moves.__getitem__)
            findings.append(
                f"{shift:.1%} of the labels shifted between classes; {most!r} went from "
                f"{old.get(most, 0):.1%} to {fresh.get(most, 0):.1%} "
                f"(max_class_shift is {limits.max_class_shift:g})"
            )

    if findings:
        raise DataCheckFailed(
            f"The new data failed its check, so version {previous.version} stays current:\n"
            + "".join(f"  - {finding}\n" for finding in findings)
            + "Mend the input or, if the change is real, run once with --accept_data."
        )


def _shards(manifest: Manifest) -> set[str]:
    return {shard.path for split in manifest.splits.values() for shard in split.shards}


def _shares(label: Label) -> dict[str, float]:
    total = sum(label.counts)
    return {name: count / total for name, count in zip(label.classes, label.counts, strict=True)}
