"""Mistakes that would otherwise show only after a machine has been paid for."""

import glob
import os
import re
import subprocess
from collections.abc import Mapping, Sequence

from pipeline.cloud.container import contents
from pipeline.cloud.location import require_remote
from pipeline.cloud.training import processes
from pipeline.cloud.training.program import BUILT_IN_MODULE, Program
from pipeline.dataset import storage, versions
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


def paths(program: Program) -> None:
    for flag, path in {"--data": program.data, "--job-dir": program.job_dir}.items():
        if path:
            require_remote(path, flag)
        elif program.is_built_in:
            raise BadSettings(f"The built-in trainer needs {flag} gs://BUCKET/FOLDER, before --.")
    for argument in program.args:
        if program.is_built_in and (ours := _SET_BY_SUBMIT.match(argument)):
            raise BadSettings(f"{ours[1]} is a flag of submit. Give it once, before --.")
        for value in re.sub(r"^--?[-\w]+=", "", argument).split(","):
            is_here = os.path.isfile(value) or ("/" in value and any(glob.iglob(value)))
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


def built_in_flags(args: Sequence[str]) -> None:
    parsing = processes.start(
        BUILT_IN_MODULE, [*args, "--check"], [], {}, stderr=subprocess.PIPE, text=True
    )
    _, complaint = parsing.communicate()
    if parsing.returncode:
        reason = complaint.strip().rpartition("Error: ")[2]
        raise BadSettings(f"The built-in trainer would refuse its flags: {reason}")


def length(args: Sequence[str]) -> None:
    if (characters := sum(map(len, args))) > MAX_ARGUMENT_CHARACTERS:
        raise BadSettings(
            f"The trainer's arguments have {characters:,} characters; Vertex AI takes "
            f"{MAX_ARGUMENT_CHARACTERS:,}. Preprocess with fewer --num_shards, or have the trainer "
            "read the shard paths from manifest.json."
        )


def dataset(program: Program, manifest: Manifest) -> None:
    """Every shard is there, at the size that it was written with."""
    root = storage.absolute(str(program.data))
    versions.check_shards(root, manifest)
    if manifest.transform and not storage.is_folder(storage.join(root, manifest.transform)):
        raise Failure(f"The dataset is not whole: {root}/{manifest.transform} is missing.")
    if program.is_built_in and not manifest.label:
        raise Failure(f"{root} has no label to learn. Preprocess it with --label.")
    if program.is_built_in and not manifest.shard_paths(root, "train"):
        raise Failure(f"{root} has no train records. Preprocess it with --splits that has train.")
