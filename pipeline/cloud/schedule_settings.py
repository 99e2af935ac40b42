"""When and as whom a refresh runs: the flags of `shardmill schedule`."""

from typing import Self

from pydantic import Field, field_validator, model_validator

from pipeline.cloud import cron
from pipeline.cloud.location_settings import LocationSettings, optional


class ScheduleSettings(LocationSettings):
    cron: str | None = optional("EXPR", "Such as '0 3 * * *', in UTC unless TZ=Area/City leads.")
    save: str | None = optional("FILE", "Write the pipeline's YAML for a Kubeflow cluster.")
    delete: bool = Field(False, description="Delete the schedule.")
    name: str | None = optional(
        "NAME", "Default: one for each output.", pattern="^[a-z0-9][-a-z0-9]{0,99}$"
    )
    service_account: str | None = optional("EMAIL", "The account that the steps run as.")
    accelerator: str = Field(
        "l4", title="GPU[:N]|none", description="For training, if the config has no vertex section."
    )
    worker_image: str | None = optional("URI", "Default: the one from `shardmill build-images`.")
    trainer_image: str | None = optional("URI", "For a step with a GPU. Default: likewise.")
    dry_run: bool = Field(False, description="Print the schedule, and change nothing.")

    @field_validator("cron")
    @classmethod
    def _is_a_timetable(cls, expression: str) -> str:
        return cron.checked(expression)

    @model_validator(mode="after")
    def _has_one_purpose(self) -> Self:
        if self.delete and (self.cron or self.save or self.dry_run):
            raise ValueError("--delete goes with none of --cron, --save and --dry_run")
        if not (self.delete or self.cron or self.save):
            raise ValueError("Give --cron '0 3 * * *', --save FILE or --delete")
        return self
