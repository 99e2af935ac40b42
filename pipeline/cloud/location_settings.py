"""The settings that every command for Google Cloud has."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field


def optional(metavar: str, help_text: str, **limits: Any) -> Any:
    return Field(None, title=metavar, description=help_text, **limits)


class LocationSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    project: str | None = optional("ID", "Default: gcloud's core/project.")
    region: str | None = optional("NAME", "Default: gcloud's ai/region.")
