"""Publish: reconcile the counts, describe the version, and replace the manifest last of all."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import msgspec

from pipeline.dataset import manifest, storage, versions
from pipeline.dataset.manifest import Copy, Counts, Duplicate, Duplicates, Feature, Manifest, Split
from pipeline.errors import Failure
from pipeline.inputs.files import InputFile
from pipeline.inputs.values import Kind
from pipeline.report import dataset_page, measure, statistics
from pipeline.report.statistics import Statistics
from pipeline.stages import audit, describe, drift, index, ledger, write
from pipeline.stages.extract.tally import Rejected, describe_position
from pipeline.stages.index import Index
from pipeline.stages.plan import Plan
from pipeline.stages.settle import Harvest
from pipeline.stages.shuffle import Layout
from pipeline.stages.transform import feed
from pipeline.stages.write import Written


@dataclass
class Draft:
    manifest: Manifest
    statistics: Statistics
    indexes: list[Index]
    num_appended: int
    layout: Layout | None
    """Only where there is a transform to fit."""

    def amended(self, **fields: object) -> "Draft":
        return replace(self, manifest=msgspec.structs.replace(self.manifest, **fields))


def draft(plan: Plan, layout: Layout, results: Iterable[Written]) -> Draft:
    """The version's manifest, once its shards are written."""
    harvest = layout.harvest
    written = sorted(results, key=lambda result: result.number)
    counts = _reconcile(harvest, written)
    splits = {name: Split(0, []) for name in plan.rules.split_names}
    shards = [(result.split, result.shard) for result in written if result.shard.num_records]
    indexes = [each for result in written for each in result.indexes]
    rejects = _write_rejects(plan, harvest)
    measured: Statistics = {}
    for result in written:
        measure.add(measured, result.statistics)

    num_appended = 0
    if harvest.appends and (previous := plan.previous):
        # With those that --max_classes left out, so that a class that has grown gets its turn.
        num_appended = plan.num_appended + harvest.counts.written
        counts += previous.counts
        shards[:0] = [(name, s) for name, split in previous.splits.items() for s in split.shards]
        indexes[:0] = index.load(plan.root, previous.version)
        rejects[:0] = previous.rejects
        measure.add(measured, statistics.load(plan.root, previous.version))
    for name, shard in shards:
        splits[name].shards.append(shard)
        splits[name].num_records += shard.num_records

    label = harvest.label
    if label and plan.rules.recipe.kind == "images" and label.name == manifest.CLASS_TEXT:
        label = msgspec.structs.replace(label, name=manifest.CLASS_INDEX)
    described = Manifest(
        version=plan.version,
        dataset_id=plan.dataset_id,
        created=plan.created,
        parent=plan.parent,
        compression=plan.rules.compression,
        recipe=plan.rules.recipe,
        splitting=plan.rules.splitting,
        features=_features(plan, harvest, measured),
        label=label,
        splits=splits,
        counts=counts,
        rejects=rejects,
    )
    if plan.limits and plan.previous:
        drift.check(plan.previous, described, plan.limits, plan.has_only_additions)
    return Draft(described, measured, indexes, num_appended, layout if plan.transform else None)


def audit_tasks(_: Plan, drafted: Draft) -> Iterator[audit.Task]:
    return audit.tasks(drafted.indexes)


def add_findings(plan: Plan, drafted: Draft, results: Iterable[audit.Findings]) -> Draft:
    found = sum(results, audit.Findings())
    duplicates = Duplicates(
        drafted.manifest.counts.written - found.distinct, found.conflicts, found.leaks
    )
    if found.examples:
        files = ledger.read(plan.own("ledger")).files
        lines = [_duplicate(plan, example, files) for example in found.examples]
        duplicates.path = storage.join(plan.folder, "duplicates.jsonl")
        storage.write(plan.path(duplicates.path), msgspec.json.Encoder().encode_lines(lines))
    return drafted.amended(duplicates=duplicates)


def fit_transform(plan: Plan, drafted: Draft) -> Draft:
    if drafted.layout is None:
        return drafted
    layout = drafted.layout

    def fit(_: str) -> str:
        # A folder is not written atomically, so two attempts must never share one.
        folder = storage.join(plan.folder, f"transform-{plan.attempt}")
        program = None if plan.transform == "auto" else plan.transform
        unencoded = write.unencoded(plan, layout)
        feed.fit(plan.root, drafted.manifest, unencoded, program, plan.path(folder))
        return folder

    plan.report("transform", -1, 0, 1)
    folder = plan.once("transform", (plan.version, drafted.manifest.splits), fit, str)
    if not storage.is_folder(plan.path(folder)):
        folder = fit("")
    plan.report("transform", 0, 1)
    return drafted.amended(transform=folder)


def publish(plan: Plan, drafted: Draft) -> str:
    described = drafted.manifest
    inputs = msgspec.structs.replace(
        ledger.read(plan.own("ledger")), num_appended=drafted.num_appended
    )
    inputs.save(ledger.path_of(plan.root, plan.version))
    index.save(plan.root, plan.version, drafted.indexes)
    measured = msgspec.json.encode(drafted.statistics)
    storage.write(plan.path(plan.folder, statistics.FILE_NAME), measured)
    page = dataset_page.render(plan.root, described, drafted.statistics, plan.previous)
    storage.write(plan.path(plan.folder, manifest.REPORT), page.encode())
    versions.make_current(plan.root, described, plan.previous_stamp)
    versions.sweep(plan.root)
    return described.version


def _reconcile(harvest: Harvest, written: list[Written]) -> Counts:
    """The readers' counts against the writers', which were made apart."""
    read = harvest.counts
    counts = Counts(
        read=read.read,
        written=sum(result.shard.num_records for result in written),
        rejected=read.rejected,
        filtered=read.filtered + sum(result.num_filtered for result in written),
    )
    if counts.read != counts.written + counts.rejected + counts.filtered:
        raise Failure(f"The counts do not add up: {counts}. This is a bug; nothing was published.")
    return counts


def _write_rejects(plan: Plan, harvest: Harvest) -> list[str]:
    if not harvest.counts.rejected:
        return []
    path = storage.join(plan.folder, "rejects.jsonl")
    decode, encode = msgspec.json.Decoder(Rejected).decode, msgspec.json.encode
    with storage.create(plan.path(path)) as file:
        for result, first in zip(harvest.results, harvest.first_positions, strict=True):
            if result.rejects:
                lines = io.BufferedReader(storage.Chunks(storage.stream(plan.path(result.rejects))))
                file.writelines(encode(decode(line).describe(first)) + b"\n" for line in lines)
    return [path]


def _features(plan: Plan, harvest: Harvest, measured: Statistics) -> dict[str, Feature]:
    kinds = dict(harvest.kinds)
    known = plan.known_types
    if plan.rules.recipe.kind == "images":
        known |= {manifest.IMAGE: "image", manifest.IMAGE_FORMAT: "category"}
        if manifest.CLASS_TEXT in kinds:
            kinds[manifest.CLASS_INDEX] = Kind.INT | kinds[manifest.CLASS_TEXT] & Kind.LIST
    elif harvest.label and harvest.label.classes and kinds[harvest.label.name] & Kind.TEXT:
        known.setdefault(harvest.label.name, "category")

    in_order = {name: kinds[name] for name in plan.rules.recipe.paths or sorted(kinds)}
    return describe.features(in_order, known, plan.rules.declared, measured)


def _duplicate(plan: Plan, example: audit.Example, files: list[InputFile]) -> Duplicate:
    is_json = plan.rules.recipe.kind == "json"
    copies = [
        Copy(files[file].path, describe_position(position if is_json else 0), split)
        for file, position, split in example.copies
    ]
    return Duplicate(copies, example.is_conflict, example.is_leak)
