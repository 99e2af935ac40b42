"""Plan: the launcher's units of work, with the images that need not be decoded again."""

from collections.abc import Iterator, Sequence

from pipeline.stages import index, runs, units
from pipeline.stages.ledger import Ledger
from pipeline.stages.plan import Plan
from pipeline.stages.units import ImageUnit, Numbered, Stored, Unit


def cut(plan: Plan, files: Sequence[Numbered], before: Ledger | None) -> list[Unit]:
    """`before` is the previous version's ledger, if its shards may hold some of the files."""
    recipe = plan.rules.recipe
    if recipe.kind == "json":
        return units.for_json(files, recipe.records)
    stored: list[ImageUnit] = []
    if files and plan.previous and before and before.rules.recipe == recipe:
        stored += _stored(plan.root, files, plan.previous.version, before)
    found = {number for unit in stored for number in unit.files}
    return [*stored, *units.for_images([each for each in files if each[0] not in found])]


def _stored(
    root: str, files: Sequence[Numbered], version: str, before: Ledger
) -> Iterator[ImageUnit]:
    """A unit for each previous shard that holds some of these files, unchanged."""
    wanted = {(file.path, file.size, file.stamp): (number, file) for number, file in files}
    indexes = index.load(root, version)
    shard_of = {each.run.path: each.shard for each in indexes}
    groups: dict[tuple[str, str | None], ImageUnit] = {}
    for run, batch in runs.read(root, [each.run for each in indexes]):
        for row in batch.to_pylist():
            old = before.files[row["file"]]
            if not row["is_key"] and (found := wanted.pop((old.path, old.size, old.stamp), None)):
                number, file = found
                shard = shard_of[run.path]
                unit = groups.setdefault(
                    (shard, file.split), ImageUnit([], [], Stored(shard, [], []))
                )
                assert unit.stored
                unit.images.append(file)
                unit.files.append(number)
                unit.stored.rows.append(row["position"])
                unit.stored.identities.append(row["identity"])
    yield from groups.values()
