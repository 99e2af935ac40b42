"""Where and on what a model is served: the flags of `shardmill deploy`."""

from pydantic import Field

from pipeline.cloud.location_settings import LocationSettings, optional


class DeploySettings(LocationSettings):
    endpoint: str = Field(title="NAME", description="Created if there is none.")
    machine_type: str | None = optional("TYPE", "Default: n1-standard-4, or one that fits the GPU.")
    accelerator: str | None = optional("GPU[:N]", "Such as l4 or t4:2.")
    min_replicas: int = Field(1, ge=1, title="N", description="Machines that always run.")
    max_replicas: int | None = optional("N", "Machines under load. Default: the minimum.", ge=1)
    image: str | None = optional("URI", "Default: the one from `shardmill build-images`.")
    service_account: str | None = optional("EMAIL", "The account that the server runs as.")
    staging_bucket: str | None = optional("gs://B", "Where a local model is uploaded to.")
