"""Mistakes that would otherwise show only after a machine has been paid for."""

import glob
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from itertools import pairwise

from pipeline.cloud.container import contents
from pipeline.cloud.location import require_remote
from pipeline.cloud.training import processes
from pipeline.cloud.training.program import BUILT_IN_MODULE, Program
from pipeline.dataset import job, storage, versions
from pipeline.dataset.manifest import Manifest
from pipeline.errors import BadSettings, Failure

MAX_ARGUMENT_CHARACTERS = 100_000
"""Vertex AI's limit, for all of a job's arguments together."""

_SET_BY_SUBMIT = re.compile(r"(--(data|data[-_]version|job[-_]dir))(=|$)")
_IN_ANY_CONTAINER = re.compile(r"/(tmp|var/tmp|dev/\w+|gcs/.*)?/?|\./?")


def name(job_name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][-A-Za-z0-9_.]{0,127}", job_name):
        raise BadSettings(
            f"{job_name!r} cannot name a job. Put the name first, and use up to 128 letters, "
            "digits, '_', '-' and '.'."
        )


def labels(given: Mapping[str, str]) -> None:
    for key, value in given.items():
        label = f"{key}={value}"
        if not re.fullmatch(r"[^\W\d_][-\w]{0,62}=[-\w]{0,63}", label) or label != label.lower():
            raise BadSettings(
                f"The label {label!r} is not valid. Keys and values have up to 63 lower-case "
                "letters, digits, '_' and '-', and a key starts with a letter."
            )


def paths(program: Program, searched: Sequence[str]) -> None:
    """`searched` are the further flags that a trial may get."""
    for flag, path in {"--data": program.data, "--job-dir": program.job_dir}.items():
        if path:
            require_remote(path, flag)
        elif program.is_built_in:
            raise BadSettings(f"The built-in trainer needs {flag} gs://BUCKET/FOLDER, before --.")
    for before, argument in pairwise(["", *program.args, *searched]):
        if program.is_built_in and (ours := _SET_BY_SUBMIT.match(argument)):
            raise BadSettings(f"{ours[1]} is a flag of submit. Give it once, before --.")
        # Any other bare word may be a folder's name by chance, like the `train` of `--mode train`.
        may_be_folder = before == "--backbone" or argument.startswith("--backbone=")
        for value in re.sub(r"^--?[-\w]+=", "", argument).split(","):
            is_path = "/" in value or (may_be_folder and value != "none")
            is_here = os.path.isfile(value) or (is_path and any(glob.iglob(value)))
            if is_here and not _IN_ANY_CONTAINER.fullmatch(value):
                require_remote(value, "The trainer's argument")


def runtime_versions(runtime: str | None, python: str | None) -> None:
    """Refuses a user's trainer that is written for what the image lacks."""
    tensorflow = contents.pinned("tensorflow")
    if runtime and not re.fullmatch(r"2\.\d+(\.\d+)?", runtime):
        raise BadSettings(
            f"Runtime version {runtime} means a trainer written for TensorFlow {runtime}, and the "
            f"image has {tensorflow}. Port the trainer, then leave the version out."
        )
    if python and not python.startswith("3"):
        raise BadSettings(
            f"Python version {python} is gone; the image has Python 3. Port the trainer, then "
            "leave the version out."
        )


def built_in(args: Sequence[str], *, flags_only: bool) -> None:
    """Asks the trainer itself whether it would start."""
    check = "--check=flags" if flags_only else "--check=job"
    asking = processes.start(
        BUILT_IN_MODULE, [*args, check], [], {}, stderr=subprocess.PIPE, text=True
    )
    _, complaint = asking.communicate()
    if asking.returncode:
        kind = BadSettings if asking.returncode == BadSettings.exit_status else Failure
        reason = complaint.strip().rpartition("Error: ")[2]
        raise kind(f"The built-in trainer would not start: {reason}")


def no_earlier_trials(job_dir: str) -> None:
    """Each search numbers its trials from 1, and a trial would resume the job in its folder."""
    for trial in filter(str.isdigit, storage.children(job_dir)):
        if storage.stat(storage.join(job_dir, trial, job.PLAN_FILE)):
            raise Failure(f"{job_dir} holds the trials of an earlier search. Give a new --job-dir.")


def length(args: Sequence[str]) -> None:
    if (characters := sum(map(len, args))) > MAX_ARGUMENT_CHARACTERS:
        raise BadSettings(
            f"The trainer's arguments have {characters:,} characters; Vertex AI takes "
            f"{MAX_ARGUMENT_CHARACTERS:,}. Preprocess with fewer --num_shards, or have the trainer "
            "read the shard paths from manifest.json."
        )


def dataset(root: str, manifest: Manifest) -> None:
    versions.check_shards(root, manifest)
    if manifest.transform and not storage.is_folder(storage.join(root, manifest.transform)):
        raise Failure(f"The dataset is not whole: {root}/{manifest.transform} is missing.")
