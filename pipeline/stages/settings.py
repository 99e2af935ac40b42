"""The settings of a run. Each field is also a flag and a config key, with this help text."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from pipeline import config
from pipeline.inputs import split_names
from pipeline.inputs.leaves import is_under
from pipeline.stages import beam_flags

DeclaredType = Literal["int", "float", "category", "text"]
Repeatable = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]

_TYPES: tuple[DeclaredType, ...] = get_args(DeclaredType)


class FeatureFlag(NamedTuple):
    name: str
    type: DeclaredType | None
    path: str

    @classmethod
    def parse(cls, flag: str) -> "FeatureFlag":
        head, has_path, path = flag.partition("=")
        name, has_type, written = head.strip().rpartition(":")
        declared = next((known for known in _TYPES if known == written.strip()), None)
        if not has_type:
            name = written
        elif not declared:
            raise ValueError(
                f"{written!r} in {flag!r} is not a type; use {', '.join(_TYPES)}. "
                "A name that holds a colon needs a type after it"
            )
        if not name.strip() or (has_path and not path.strip()):
            raise ValueError(f"{flag!r} is not NAME[:TYPE][=PATH]")
        return cls(name.strip(), declared, path.strip() if has_path else json.dumps(name.strip()))


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, str_min_length=1)

    input: Repeatable = Field(
        min_length=1,
        title="[SPLIT=]PATH",
        description="A file, folder or glob of JSON (plain, gzip, bz2); a folder of images, one "
        "subfolder per class; or a CSV of image paths and labels.",
    )
    output: str = Field(title="DIR", description="The dataset's folder.")
    feature: Repeatable = Field(
        [],
        title="NAME[:TYPE][=PATH]",
        description="A feature to keep. TYPE is int, float, category or text. PATH is JMESPath; "
        "without it, the top-level key NAME. With no --feature, every leaf field is one.",
    )
    drop: Repeatable = Field([], title="NAME", description="Leaves out an inferred feature.")
    where: str | None = Field(
        None, title="EXPR", description="Keeps the records for which this JMESPath is true."
    )
    records: str | None = Field(
        None, title="PATH", description="Dotted path of the array of records inside a document."
    )
    label: str | None = Field(
        None, title="NAME", description="The feature or CSV column to predict."
    )
    max_classes: int | None = Field(
        None, ge=1, title="N", description="Keeps the N commonest classes and filters the rest."
    )
    sample: float = Field(
        1, gt=0, le=1, title="FRACTION", description="Keeps this share of the records, by key."
    )
    key: str | None = Field(
        None,
        title="NAME",
        description="A feature or CSV column. Records with the same value share a split. "
        "By default the top-level id, else the features but the label, or an image's bytes.",
    )
    splits: dict[str, float] = Field(
        {"train": 0.8, "eval": 0.1, "test": 0.1},
        title="NAME=FRACTION,...",
        description="The share of each split; train=1 for a single one.",
    )
    compression: Literal["none", "gzip"] | None = Field(
        None, title="none|gzip", description="Of the shards. By default gzip, but none for images."
    )
    num_shards: int | None = Field(
        None,
        ge=1,
        le=99_999,
        title="N",
        description="Shards of the largest split. By default, from its size.",
    )
    image_size: int = Field(
        256, ge=0, title="N", description="Shrinks the shorter side to N; 0 keeps the size."
    )
    transform: str | None = Field(
        None,
        title="auto|none|FILE.py",
        description="The tensorflow-transform to fit; a file defines preprocessing_fn. "
        "By default auto for JSON with a label, else none.",
    )
    max_reject_rate: float = Field(
        0.01,
        ge=0,
        le=1,
        title="R",
        description="The run fails above this share of rejected records, overall or in any one "
        "file or image class. One reject is always allowed, unless R is 0.",
    )
    seed: int = Field(0, ge=0, lt=2**63, title="N", description="For splits and order.")
    rebuild: bool = Field(
        False, description="Ignores the previous version: its shards, types and class order."
    )
    dry_run: bool = Field(
        False, description="Samples the input, shows features and estimates, writes no dataset."
    )

    @property
    def features(self) -> list[FeatureFlag]:
        return [FeatureFlag.parse(flag) for flag in self.feature]

    @field_validator("feature")
    @classmethod
    def _distinct_features(cls, flags: list[str]) -> list[str]:
        names = [FeatureFlag.parse(flag).name for flag in flags]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two features are named {twice[0]!r}")
        return flags

    @field_validator("splits", mode="before")
    @classmethod
    def _parse_splits(cls, given: Any) -> Any:
        if isinstance(given, dict):
            pairs = list(given.items())
        else:
            items = given if isinstance(given, list) else str(given).split(",")
            pairs = [str(item).partition("=")[::2] for item in items]
        if not all(share != "" for _, share in pairs):
            raise ValueError(f"{given!r} is not like train=0.8,eval=0.1,test=0.1")
        splits = {split_names.canonical(name.strip()): share for name, share in pairs}
        if len(splits) < len(pairs):
            raise ValueError(f"{given!r} names a split twice")
        return splits

    @field_validator("splits")
    @classmethod
    def _whole(cls, splits: dict[str, float]) -> dict[str, float]:
        total = sum(splits.values())
        if abs(total - 1) > 0.0011 or min(splits.values()) < 0:
            raise ValueError(f"the fractions must be 0 or more and add up to 1, not {total:g}")
        return {name: share for name, share in splits.items() if share}

    @model_validator(mode="after")
    def _consistent(self) -> "Settings":
        for flag, name in (("--label", self.label), ("--key", self.key)):
            if name and is_under(name, self.drop):
                raise ValueError(f"--drop would leave out {name!r}, which {flag} needs")
        if self.drop and self.feature:
            raise ValueError("--drop is for inferred features; with --feature, list those to keep")
        return self


def parse(values: Mapping[str, Any], prefix: str = "--") -> tuple[Settings, list[str]]:
    """Our settings, and all other keys as flags for Beam."""
    ours = {key: value for key, value in values.items() if key in Settings.model_fields}
    others = {key: value for key, value in values.items() if key not in ours}
    beam_args = beam_flags.from_config(others, Settings.model_fields)
    if "dry_run" in ours:  # Which needs no output, as it writes nothing.
        settings = config.validate(Settings, {"output": ".shardmill-dry-run"} | ours, prefix)
        if settings.dry_run:
            return settings, beam_args
    return config.validate(Settings, ours, prefix), beam_args
