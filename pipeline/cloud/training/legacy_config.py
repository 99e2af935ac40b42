"""ML Engine's job file, the one that has `trainingInput`."""

from typing import Annotated, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    NonNegativeInt,
    PositiveInt,
)
from pydantic.alias_generators import to_camel, to_snake

from pipeline import config
from pipeline.dataset import storage
from pipeline.errors import BadSettings

_ENUM = BeforeValidator(lambda name: str(name).upper().replace("-", "_"))
Duration = Annotated[str, Field(pattern=r"^\d+(\.\d+)?s$")]


class _Message(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, extra="forbid")


class Accelerator(_Message):
    type: str
    count: NonNegativeInt = 1


class Disk(_Message):
    boot_disk_type: str = "pd-ssd"
    boot_disk_size_gb: int = Field(100, ge=100, le=64_000)


class Replica(_Message):
    accelerator_config: Accelerator | None = None
    disk_config: Disk | None = None
    image_uri: str | None = None
    container_command: list[str] = []
    container_args: list[str] = []
    tpu_tf_version: str | None = None


class Scheduling(_Message):
    max_running_time: Duration | None = None
    max_wait_time: Duration | None = None
    priority: int | None = None
    resilient_to_worker_restart: bool = False
    strategy: Annotated[Literal["ON_DEMAND", "LOW_COST"], _ENUM] = "ON_DEMAND"


class Parameter(_Message):
    parameter_name: str = Field(min_length=1)
    type: Annotated[Literal["DOUBLE", "INTEGER", "CATEGORICAL", "DISCRETE"], _ENUM]
    min_value: FiniteFloat | None = None
    max_value: FiniteFloat | None = None
    categorical_values: list[str] = []
    discrete_values: list[FiniteFloat] = []
    scale_type: Annotated[
        Literal["NONE", "UNIT_LINEAR_SCALE", "UNIT_LOG_SCALE", "UNIT_REVERSE_LOG_SCALE"], _ENUM
    ] = "NONE"


class Hyperparameters(_Message):
    params: list[Parameter] = Field(min_length=1)
    goal: Annotated[Literal["MAXIMIZE", "MINIMIZE"], _ENUM] = "MAXIMIZE"
    hyperparameter_metric_tag: str = "training/hptuning/metric"
    max_trials: PositiveInt = 1
    max_parallel_trials: PositiveInt = 1
    max_failed_trials: NonNegativeInt = 0
    algorithm: Annotated[
        Literal["ALGORITHM_UNSPECIFIED", "GRID_SEARCH", "RANDOM_SEARCH"], _ENUM
    ] = "ALGORITHM_UNSPECIFIED"
    enable_trial_early_stopping: bool = False
    resume_previous_job_id: str | None = None


class Encryption(_Message):
    kms_key_name: str


class TrainingInput(_Message):
    scale_tier: str | None = None
    master_type: str | None = None
    master_config: Replica = Replica()
    worker_type: str | None = None
    worker_count: NonNegativeInt | None = None
    worker_config: Replica = Replica()
    parameter_server_type: str | None = None
    parameter_server_count: NonNegativeInt | None = None
    parameter_server_config: Replica = Replica()
    evaluator_type: str | None = None
    evaluator_count: NonNegativeInt | None = None
    evaluator_config: Replica = Replica()
    package_uris: list[str] = []
    python_module: str | None = None
    args: list[str] = []
    job_dir: str | None = None
    region: str | None = None
    runtime_version: str | None = None
    python_version: str | None = None
    hyperparameters: Hyperparameters | None = None
    scheduling: Scheduling = Scheduling()
    service_account: str | None = None
    network: str | None = None
    enable_web_access: bool = False
    encryption_config: Encryption | None = None
    use_chief_in_tf_config: bool = True

    @property
    def replicas(self) -> dict[str, Replica]:
        """By their keys in the file."""
        return {to_camel(key): value for key, value in self if isinstance(value, Replica)}

    def without_counterpart(self) -> list[str]:
        """The keys in use that mean nothing to Vertex AI."""
        tuning = self.hyperparameters
        used = {
            "scheduling.priority": self.scheduling.priority,
            "scheduling.maxWaitTime": self.scheduling.max_wait_time,
            "enableTrialEarlyStopping": tuning and tuning.enable_trial_early_stopping,
            "resumePreviousJobId": tuning and tuning.resume_previous_job_id,
            "useChiefInTfConfig": not self.use_chief_in_tf_config,
            **{f"{key}.tpuTfVersion": each.tpu_tf_version for key, each in self.replicas.items()},
        }
        return [key for key, value in used.items() if value]


class JobFile(_Message):
    job_id: str | None = None
    labels: dict[str, str] = {}
    training_input: TrainingInput = TrainingInput()

    def ignored(self, name: str, *, is_in_image: bool) -> list[str]:
        """A note on each key that has no effect on the job of this name."""
        given = self.training_input
        reasons = dict.fromkeys(given.without_counterpart(), "Vertex AI has no such setting")
        if self.job_id not in (None, name):
            reasons["jobId"] = f"the job is named {name}"
        for key, replica in given.replicas.items():
            is_used = is_in_image and replica.image_uri
            if (replica.container_command or replica.container_args) and not is_used:
                reasons[f"{key}'s containerCommand and containerArgs"] = "no image of its own runs"
        return [f"Ignoring {key}: {reason}." for key, reason in reasons.items()]


def load(path: str | None) -> JobFile:
    if path is None:
        return JobFile()
    given = config.read(storage.absolute(path))
    if misplaced := [key for key in given if to_snake(key) in TrainingInput.model_fields]:
        raise BadSettings(f"{path}: {misplaced[0]} must be indented under trainingInput.")
    return config.validate(JobFile, given, prefix=f"{path}: ")
