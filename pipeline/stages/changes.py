"""What has changed since the current version, and so how much of it the next can use."""

from dataclasses import dataclass
from typing import Literal

import msgspec

from pipeline.dataset import manifest, storage, versions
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
    before: Ledger | None = None
    """The previous version's, if its shards can be used."""


def compare(root: str, previous: Manifest | None, wanted: Ledger) -> Changes:
    path = ledger.path_of(root, previous.version) if previous else ""
    if not previous or not storage.stat(path) or any(versions.missing_shards(root, previous)):
        return Changes("everything", wanted.files)
    before = ledger.read(path)
    old = set(before.files)
    same_terms = before.rules == wanted.rules and before.max_reject_rate <= wanted.max_reject_rate
    if not same_terms or not old <= set(wanted.files):
        return Changes("everything", wanted.files, before)
    added = [file for file in wanted.files if file not in old]
    unchanged = not added and before.transform == wanted.transform
    return Changes("nothing" if unchanged else "additions", before.files + added, before)


def kept_features(previous: Manifest | None, rules: Rules) -> dict[str, Feature]:
    """The features that keep their type: those that mean what they did, and are not redeclared."""
    if not previous or previous.recipe.kind != rules.recipe.kind:
        return {}
    before, now = previous.recipe.paths, rules.recipe.paths
    return {
        name: feature
        for name, feature in previous.features.items()
        if name != manifest.CLASS_INDEX
        and rules.declared.get(name, feature.type) == feature.type
        and (not before or not now or before.get(name) == now.get(name))
    }


def kept_label(previous: Manifest | None, rules: Rules) -> Label | None:
    """The previous label, if it is still the label, whose classes must keep their indexes."""
    if not previous or not previous.label or previous.recipe.kind != rules.recipe.kind:
        return None
    label = previous.label
    if rules.recipe.kind == "images" and label.name == manifest.CLASS_INDEX:
        label = msgspec.structs.replace(label, name=manifest.CLASS_TEXT)
    return label if label.name == rules.label else None
