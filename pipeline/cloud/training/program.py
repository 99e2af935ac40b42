"""Which trainer to run, and with what arguments. The same here and on Vertex AI."""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pipeline
from pipeline.dataset import job, json_file, manifest, storage
from pipeline.dataset.manifest import Manifest
from pipeline.errors import BadSettings, Failure, suggest

BUILT_IN_MODULE = "trainer.task"
BUILT_IN_PACKAGE = Path(pipeline.__file__).resolve().parent.with_name("trainer")

_PLACEHOLDER = re.compile(r"\{(?:(train|eval|test)_files|compression)\}")


@dataclass(frozen=True)
class Program:
    """With no package and no module, it is the built-in trainer."""

    data: str | None = None
    job_dir: str | None = None
    args: Sequence[str] = ()
    data_version: str | None = None
    package_path: str | None = None
    module_name: str | None = None
    packages: Sequence[str] = ()
    is_in_image: bool = False
    """The trainer is whatever the user's own image runs."""

    @property
    def module(self) -> str:
        return self.module_name or BUILT_IN_MODULE

    @property
    def package(self) -> Path | None:
        """The folder of the user's own package."""
        folder = Path(storage.absolute(self.package_path)) if self.package_path else None
        return None if folder and folder.resolve() == BUILT_IN_PACKAGE else folder

    @property
    def is_built_in(self) -> bool:
        is_own = self.package or self.packages or self.is_in_image
        return not is_own and self.module == BUILT_IN_MODULE

    def requiring_gpu(self) -> "Program":
        """For the built-in trainer on a GPU that is paid for. The user's own flag still wins."""
        return replace(self, args=["--require_gpu", *self.args])

    def check(self) -> None:
        if (self.package or self.packages) and not self.module_name:
            raise BadSettings("Your package needs --module-name, such as trainer.task.")
        if self.module.endswith(".py") or not all(map(str.isidentifier, self.module.split("."))):
            dotted = self.module.removesuffix(".py").strip("./").replace("/", ".")
            raise BadSettings(
                f"--module-name {self.module} is not a module's name. "
                f"Write it as you would import it, such as {dotted}."
            )
        if self.package and not (self.package / "__init__.py").is_file():
            raise BadSettings(
                f"--package-path {self.package_path} is not a Python package: it has no "
                "__init__.py. Give the package's own folder, not the folder above it."
            )
        for package in self.packages:
            if not storage.is_remote(package) and not os.path.isfile(package):
                raise BadSettings(f"--packages {package} does not exist. Give a wheel or an sdist.")
        if not self.data and (unfilled := _PLACEHOLDER.search(" ".join(self.args))):
            raise BadSettings(f"{unfilled[0]} stands for part of a dataset. Name it with --data.")

    def check_module_among(self, files: Sequence[str]) -> None:
        """`files` are relative to the folder that Python imports from."""
        paths = [file.removesuffix(".py") for file in files if file.endswith(".py")]
        modules = {path.removesuffix("/__main__").replace("/", ".") for path in paths}
        if self.module not in modules:
            raise BadSettings(
                f"--module-name {self.module} is not in your package."
                + (suggest(self.module, modules) or " Check the name, and the package's setup.py.")
            )

    def dataset(self) -> Manifest | None:
        """The version asked for, or else the one that the job began with, or else the current."""
        if not self.data:
            return None
        root = storage.absolute(self.data)
        found = manifest.load(root, self.data_version)
        if self.data_version or not (self.is_built_in and self.job_dir):
            return found
        plan = json_file.read(storage.join(storage.absolute(self.job_dir), job.PLAN_FILE), job.Plan)
        if not plan or plan.dataset_id != found.dataset_id or plan.data_version == found.version:
            return found
        print(
            f"Warning: {self.job_dir} stays on version {plan.data_version}, which it began with. "
            f"To train on {found.version}, give a new --job-dir.",
            file=sys.stderr,
        )
        return manifest.load(root, plan.data_version)

    def arguments(self, dataset: Manifest | None) -> list[str]:
        """The trainer's command line. With no dataset at hand, placeholders stay as typed."""
        flags = {"--job-dir": self.job_dir and storage.absolute(self.job_dir)}
        if self.is_built_in:
            flags["--data"] = self.data and storage.absolute(self.data)
            # All workers, and any restart, must read one version while a refresh publishes more.
            flags["--data_version"] = dataset.version if dataset else self.data_version
        ours = [word for flag, value in flags.items() if value for word in (flag, value)]
        if dataset is None:
            return [*ours, *self.args]
        return ours + [_PLACEHOLDER.sub(lambda m: self._fill(m, dataset), a) for a in self.args]

    def _fill(self, placeholder: re.Match[str], dataset: Manifest) -> str:
        if not (split := placeholder[1]):
            return "GZIP" if dataset.compression == "gzip" else ""
        paths = dataset.shard_paths(storage.absolute(str(self.data)), split)
        if not paths:
            raise Failure(
                f"{self.data} has no {split} records to put in {placeholder[0]}. "
                f"Preprocess it with --splits that include {split}."
            )
        if "," in paths[0]:
            raise BadSettings(
                f"{placeholder[0]} joins paths with commas, and {paths[0]} has one in it. "
                "Move the dataset to a folder with no comma in its path."
            )
        return ",".join(map(storage.for_tensorflow, paths))
