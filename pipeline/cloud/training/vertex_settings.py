"""Where and on what a job trains: the flags of `shardmill train submit`."""

from pydantic import BaseModel, ConfigDict, NonNegativeInt


class VertexSettings(BaseModel):
    """Each value wins over its counterpart in the `config` file."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    project: str | None = None
    region: str | None = None
    image: str | None = None
    config: str | None = None
    staging_bucket: str | None = None
    labels: dict[str, str] = {}
    service_account: str | None = None
    runtime_version: str | None = None
    python_version: str | None = None
    spot: bool = False
    scale_tier: str | None = None
    machine_type: str | None = None
    accelerator: str | None = None
    worker_count: NonNegativeInt | None = None
    worker_machine_type: str | None = None
    worker_accelerator: str | None = None
    parameter_server_count: NonNegativeInt | None = None
    parameter_server_machine_type: str | None = None
