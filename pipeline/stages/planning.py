"""Plan: the launcher's units of work, with the images that need not be decoded again."""

from collections.abc import Iterator, Sequence

from pipeline.dataset.manifest import Manifest
from pipeline.stages import index, runs, units
from pipeline.stages.ledger import Ledger
from pipeline.stages.rules import Rules
from pipeline.stages.units import ImageUnit, Numbered, Stored, Unit


def cut(
    root: str,
    files: Sequence[Numbered],
    rules: Rules,
    previous: Manifest | None = None,
    before: Ledger | None = None,
) -> list[Unit]:
    if rules.recipe.kind == "json":
        return units.for_json(files, rules.recipe.records)
    reusable = previous and before and before.rules.recipe == rules.recipe
    stored = (
        list(_stored(root, files, previous, before)) if reusable and previous and before else []
    )
    found = {number for unit in stored for number in unit.files}
    return [*stored, *units.for_images([each for each in files if each[0] not in found])]


def _stored(
    root: str, files: Sequence[Numbered], previous: Manifest, before: Ledger
) -> Iterator[ImageUnit]:
    """A unit for each previous shard that holds some of these files, unchanged."""
    wanted = {(file.path, file.size, file.stamp): (number, file) for number, file in files}
    indexes = index.load(root, previous.version) if wanted else []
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
