"""Installs a user's packages beside this environment, which stays as it is."""

import json
import os
import posixpath
import re
import subprocess
import sys
from collections.abc import Sequence

from packaging.utils import canonicalize_name

from pipeline.dataset import storage
from pipeline.errors import Failure

_TENSORFLOW = re.compile(r"(intel-)?(tensorflow|tf-nightly)(-(cpu|gpu|tpu|rocm|macos|aarch64))?")
"""The distributions that provide `import tensorflow`."""
PINNED = ("tensorflow", "keras", "numpy", "protobuf", "tf-keras")
"""TensorFlow, and what it fails to load without at the version that it was installed with."""


def is_part_of_tensorflow(name: str) -> bool:
    return name in PINNED or bool(_TENSORFLOW.fullmatch(name))


def fetch(package: str, folder: str) -> str:
    """A local copy of the archive, under its own name, which pip reads the version from."""
    if not storage.is_remote(package):
        return storage.absolute(package)
    path = os.path.join(folder, posixpath.basename(package))
    with storage.create(path, durable=False) as file:
        file.writelines(storage.stream(package))
    return path


def _pip_install(*args: str) -> str:
    command = [sys.executable, "-P", "-m", "pip", "--disable-pip-version-check", "install", "-q"]
    done = subprocess.run([*command, *args], capture_output=True, text=True)
    if done.returncode:
        raise Failure(f"pip could not install your packages:\n{done.stderr.strip()}")
    return done.stdout


def install(packages: Sequence[str], folder: str) -> str:
    """Returns the folder to import from, which also has the requirements that were unmet."""
    archives = [fetch(package, folder) for package in packages]
    # On its own, --target would install every requirement again, TensorFlow included.
    report = json.loads(_pip_install("--dry-run", "--report", "-", *archives))
    unmet = {
        canonicalize_name(item["metadata"]["name"]): item["download_info"]["url"]
        if item["is_direct"]
        else "{name}=={version}".format_map(item["metadata"])
        for item in report["install"]
        if not item["requested"]
    }
    if replacing := [unmet[name] for name in unmet if is_part_of_tensorflow(name)]:
        raise Failure(
            f"Your package's requirements would install {replacing[0]} over the one that is here, "
            "and break TensorFlow. Upgrade the requirement that asks for it."
        )
    target = os.path.join(folder, "site")
    _pip_install("--no-deps", "--target", target, *archives, *unmet.values())
    return target
