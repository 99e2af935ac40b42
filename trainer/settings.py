"""The trainer's flags."""

import dataclasses

from pipeline.dataset import storage
from pipeline.errors import BadSettings


@dataclasses.dataclass(frozen=True)
class Settings:
    """None leaves the choice to the job's earlier run, or else to the trainer."""

    data: str
    job_dir: str
    data_version: str | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    backbone: str | None = None
    fine_tune: bool | None = None
    seed: int | None = None
    require_gpu: bool = False
    checkpoint_steps: int = 1000
    checkpoint_seconds: float = 300

    def __post_init__(self) -> None:
        if self.fine_tune and self.backbone == "none":
            raise BadSettings("--fine_tune needs a backbone, so leave out --backbone none.")

    def path(self, *names: str) -> str:
        return storage.join(self.job_dir, *names)
