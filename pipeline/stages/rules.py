"""What decides the rows of a dataset, worked out from the settings and the kind of input."""

import json
from typing import TYPE_CHECKING

import msgspec

from pipeline.dataset.manifest import (
    CLASS_TEXT,
    IMAGE_TARGET,
    Compression,
    FeatureType,
    Manifest,
    Recipe,
    Splitting,
)
from pipeline.errors import BadSettings
from pipeline.inputs.files import Listing

if TYPE_CHECKING:
    from pipeline.stages.settings import Settings

MAX_NUMERIC_CLASSES = 20
MAX_SPLITS = 100
_NOT_AVAILABLE = ("na", "n/a", "#n/a", "nan", "null", "none", "-", "?")
_USUAL_SPLITS = ("train", "eval", "test")


class Rules(msgspec.Struct, frozen=True):
    """Two runs with equal rules can share shards."""

    recipe: Recipe
    splitting: Splitting
    declared: dict[str, FeatureType]
    label: str | None
    """The column that holds the label as it was given."""
    max_classes: int | None
    sample: float
    compression: Compression
    num_shards: int | None

    @property
    def split_names(self) -> list[str]:
        names = {*self.splitting.fractions, *self.splitting.assigned}
        return [name for name in _USUAL_SPLITS if name in names] + sorted(names - {*_USUAL_SPLITS})

    def shares(self, assigned: str | None) -> dict[str, float]:
        """How the records of an input are divided, given the split that it was assigned to."""
        fractions, taken = self.splitting.fractions, set(self.splitting.assigned)
        if assigned is None:
            shares = {n: share for n, share in fractions.items() if n == "train" or n not in taken}
        elif assigned == "train" and "eval" not in taken and "train" in fractions:
            shares = {name: fractions[name] for name in ("train", "eval") if name in fractions}
        else:
            shares = {assigned: 1}
        shares = shares or fractions
        return {n: shares[n] / sum(shares.values()) for n in self.split_names if n in shares}


def derive(settings: "Settings", listing: Listing, previous: Manifest | None) -> Rules:
    is_json = listing.kind == "json"
    recipe, declared, label = (
        _for_json(settings) if is_json else _for_images(settings, listing, previous)
    )
    if settings.max_classes and not label:
        raise BadSettings("--max_classes needs a label. Name one with --label.")
    assigned = sorted({file.split for file in listing.files if file.split})
    if len({*assigned, *settings.splits}) > MAX_SPLITS:
        raise BadSettings(f"A dataset can have at most {MAX_SPLITS} splits.")
    return Rules(
        recipe=recipe,
        splitting=Splitting(settings.splits, settings.key, settings.seed, assigned),
        declared=declared,
        label=label,
        max_classes=settings.max_classes,
        sample=settings.sample,
        compression=settings.compression or ("gzip" if is_json else "none"),
        num_shards=settings.num_shards,
    )


_Derived = tuple[Recipe, dict[str, FeatureType], str | None]


def _for_json(settings: "Settings") -> _Derived:
    paths = {feature.name: feature.path for feature in settings.features}
    for name in (settings.label, settings.key):
        if paths and name:
            paths.setdefault(name, json.dumps(name))
    recipe = Recipe("json", paths, settings.drop, settings.where, settings.records)
    return recipe, {f.name: f.type for f in settings.features if f.type}, settings.label


def _for_images(settings: "Settings", listing: Listing, previous: Manifest | None) -> _Derived:
    others = [feature for feature in settings.features if feature.name != settings.label]
    for flag, given in (
        ("--feature", others),
        ("--drop", settings.drop),
        ("--where", settings.where),
        ("--records", settings.records),
        ("--transform", settings.transform not in (None, "none")),
    ):
        if given:
            raise BadSettings(f"{flag} is for JSON, and the input is images. Leave it out.")
    recipe = Recipe("images", image_size=settings.image_size)
    if not listing.labelled_by:
        return recipe, {}, None
    declared = settings.features[0].type if settings.features else None
    if declared or settings.max_classes or listing.labelled_by != "csv":
        is_regression = declared == "float"
    elif previous and previous.recipe.kind == "images" and previous.label:
        is_regression = previous.label.task == "regression"
    else:
        is_regression = _measures(listing)
    if is_regression:
        return recipe, {IMAGE_TARGET: "float"}, IMAGE_TARGET
    return recipe, {CLASS_TEXT: "category"}, CLASS_TEXT


def _measures(listing: Listing) -> bool:
    """Whether a CSV's labels are amounts to regress on, by the same rule as for JSON."""
    if any(len(file.labels) > 1 for file in listing.files):
        return False
    labels = {label for file in listing.files for label in file.labels}
    labels = {label for label in labels if label.lower() not in _NOT_AVAILABLE}
    try:
        numbers = {msgspec.json.decode(label, type=float) for label in labels}
    except msgspec.DecodeError:
        return False
    return len(numbers) > MAX_NUMERIC_CLASSES or not all(map(float.is_integer, numbers))
