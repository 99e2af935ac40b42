"""How one version of a dataset differs from the one before."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from pipeline.dataset.manifest import Manifest


class Change(NamedTuple):
    subject: str
    name: str
    before: Any
    """None for something new."""
    after: Any
    """None for something that is gone."""


def changes(old: Manifest, new: Manifest) -> Iterator[Change]:
    before, after = _facts(old), _facts(new)
    for subject in after:
        was, now = before[subject], after[subject]
        # What came or went matters more than what only grew.
        for name in sorted({**now, **was}, key=lambda name: name in was and name in now):
            if was.get(name) != now.get(name):
                yield Change(subject, name, was.get(name), now.get(name))


def _facts(manifest: Manifest) -> dict[str, Mapping[str, Any]]:
    label = manifest.label
    return {
        "Records": msgspec.structs.asdict(manifest.counts),
        "Split": {name: split.num_records for name, split in manifest.splits.items()},
        "Setting": {
            **msgspec.structs.asdict(manifest.recipe),
            **msgspec.structs.asdict(manifest.splitting),
            "label": label and label.name,
            "compression": manifest.compression,
        },
        "Feature": {
            name: ("list of " if feature.is_list else "") + feature.type
            for name, feature in manifest.features.items()
        },
        "Class": dict(zip(label.classes, label.counts, strict=False)) if label else {},
    }
