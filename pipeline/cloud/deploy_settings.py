"""Where and on what a model is served: the flags of `shardmill deploy`."""

from pydantic import BaseModel, ConfigDict, PositiveInt


class DeploySettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    endpoint: str
    project: str | None = None
    region: str | None = None
    image: str | None = None
    machine_type: str | None = None
    accelerator: str | None = None
    min_replicas: PositiveInt = 1
    max_replicas: PositiveInt | None = None
    service_account: str | None = None
    staging_bucket: str | None = None
