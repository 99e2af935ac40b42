"""Where and on what a job trains: the flags of `shardmill train submit`."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from pipeline.cloud.location_settings import LocationSettings, optional


def _pairs(labels: Any) -> list[str]:
    if isinstance(labels, dict):
        return [f"{key}={value}" for key, value in labels.items()]
    text = labels if isinstance(labels, str) else ",".join(labels)
    return [label.strip() for label in text.split(",") if label.strip()]


class VertexSettings(LocationSettings):
    """Each value wins over its counterpart in the `config` file."""

    config: str | None = optional("FILE", "ML Engine's YAML, with trainingInput. Flags win.")
    scale_tier: str | None = optional("TIER", "BASIC, BASIC_GPU, STANDARD_1, PREMIUM_1, CUSTOM.")
    machine_type: str | None = optional("TYPE", "Of the chief.")
    accelerator: str | None = optional("GPU[:N]", "Of the chief, such as l4 or t4:2.")
    worker_count: int | None = optional("N", "Workers beside the chief.", ge=0)
    worker_machine_type: str | None = optional("TYPE", "Default: the chief's.")
    worker_accelerator: str | None = optional("GPU[:N]", "Default: the chief's.")
    parameter_server_count: int | None = optional("N", "For your own trainer.", ge=0)
    parameter_server_machine_type: str | None = optional("TYPE", "Default: n1-standard-4.")
    spot: bool = Field(False, description="Use Spot machines, which cost less and may restart.")
    image: str | None = optional("URI", "Default: the one from `shardmill build-images`.")
    master_image_uri: str | None = optional("URI", "Your own image, with your trainer inside.")
    service_account: str | None = optional("EMAIL", "The account that the trainer runs as.")
    staging_bucket: str | None = optional("gs://B", "For your packages. Default: the job's folder.")
    runtime_version: str | None = optional("X.Y", "The TensorFlow that your trainer is for.")
    python_version: str | None = optional("X.Y", "The Python that your trainer is for.")
    labels: Annotated[list[str], BeforeValidator(_pairs)] = Field(
        [], title="KEY=VALUE,...", description="For the job, and for its lines on the bill."
    )
