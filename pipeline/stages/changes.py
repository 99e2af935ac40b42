"""What has changed since the current version, and so how much of it the next can use."""

import posixpath
from dataclasses import dataclass
from typing import Literal

import msgspec

from pipeline.dataset import manifest, storage, versions
from pipeline.dataset.compression import GZIP_ERRORS
from pipeline.dataset.manifest import Feature, Label, Manifest
from pipeline.inputs.files import InputFile
from pipeline.stages import ledger
from pipeline.stages.ledger import Ledger
from pipeline.stages.rules import Rules


@dataclass(frozen=True)
class Changes:
    extent: Literal["nothing", "additions", "everything"]
    files: list[InputFile]
    """The next version's inputs. After additions, the previous ones keep their places."""
    input_changed: str
    before: Ledger | None = None
    """The previous version's, if its shards can be used."""


def compare(root: str, previous: Manifest | None, wanted: Ledger) -> Changes:
    if not previous or not (before := _ledger_if_whole(root, previous)):
        return Changes("everything", wanted.files, wanted.input_changed)
    old = set(before.files)
    added = [file for file in wanted.files if file not in old]
    # A producer that has died may still leave empty files.
    changed = wanted.input_changed if any(file.size for file in added) else before.input_changed
    same_terms = before.rules == wanted.rules and before.max_reject_rate <= wanted.max_reject_rate
    if not same_terms or not old <= set(wanted.files):
        return Changes("everything", wanted.files, changed, before)
    unchanged = not added and before.transform == wanted.transform
    return Changes("nothing" if unchanged else "additions", before.files + added, changed, before)


def _ledger_if_whole(root: str, version: Manifest) -> Ledger | None:
    """None if files of the version have been lost, so that the next must stand alone."""
    shards = [path for split in version.splits for path in version.shard_paths(root, split)]
    indexes = {posixpath.dirname(versions.index_of(path)) for path in shards}
    if any(versions.missing_shards(root, version)) or not all(map(storage.is_folder, indexes)):
        return None
    try:
        return ledger.read(ledger.path_of(root, version.version))
    except (FileNotFoundError, msgspec.DecodeError, *GZIP_ERRORS):
        return None


def kept_features(previous: Manifest | None, rules: Rules) -> dict[str, Feature]:
    """The features that keep their type: those that mean what they did, and are not redeclared."""
    if not previous or previous.recipe.kind != rules.recipe.kind:
        return {}
    return {
        name: feature
        for name, feature in previous.features.items()
        if name != manifest.CLASS_INDEX
        and rules.declared.get(name, feature.type) == feature.type
        and _has_same_path(name, previous, rules)
    }


def kept_label(previous: Manifest | None, rules: Rules) -> Label | None:
    """The previous label, if it is still the label, whose classes must keep their indexes."""
    if not previous or not previous.label or previous.recipe.kind != rules.recipe.kind:
        return None
    label = previous.label
    if rules.recipe.kind == "images" and label.name == manifest.CLASS_INDEX:
        label = msgspec.structs.replace(label, name=manifest.CLASS_TEXT)
    if label.name != rules.label or not _has_same_path(label.name, previous, rules):
        return None
    return label if label.classes or label.name in kept_features(previous, rules) else None


def _has_same_path(name: str, previous: Manifest, rules: Rules) -> bool:
    before, now = previous.recipe.paths, rules.recipe.paths
    return not before or not now or before.get(name) == now.get(name)
