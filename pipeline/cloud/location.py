"""The project and region to work in, and gcloud's other settings."""

import configparser
import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from pipeline import __version__
from pipeline.dataset import storage
from pipeline.errors import BadSettings

REPOSITORY = "shardmill"
"""In Artifact Registry, for the images that `shardmill build-images` makes."""


def gcloud_property(section: str, name: str) -> str | None:
    """What `gcloud config get SECTION/NAME` gives, without needing gcloud or the network."""
    if value := os.environ.get(f"CLOUDSDK_{section}_{name}".upper()):
        return value
    folder = Path(os.environ.get("CLOUDSDK_CONFIG", "~/.config/gcloud")).expanduser()
    pointer = folder / "active_config"
    active = pointer.read_text().strip() if pointer.is_file() else "default"
    active = os.environ.get("CLOUDSDK_ACTIVE_CONFIG_NAME", active)
    properties = configparser.ConfigParser(interpolation=None)
    properties.read(folder / "configurations" / f"config_{active}")
    return properties.get(section, name, fallback=None)


@dataclass(frozen=True)
class Location:
    project: str
    region: str

    @classmethod
    def choose(cls, project: str | None, region: str | None) -> "Location":
        """The values given, or else gcloud's."""
        project = (
            project or gcloud_property("core", "project") or os.environ.get("GOOGLE_CLOUD_PROJECT")
        )
        region = region or gcloud_property("ai", "region") or gcloud_property("compute", "region")
        if not project:
            raise BadSettings("No project. Give --project, or run: gcloud config set project ID")
        if not region:
            raise BadSettings("No region. Give --region, such as us-central1, near your bucket.")
        if not re.fullmatch(r"[A-Za-z0-9][-A-Za-z0-9.:]*", project):
            raise BadSettings(
                f"--project {project!r} is not a project's ID; it may be its name. "
                "`gcloud projects list` shows both."
            )
        if not re.fullmatch(r"[a-z]+-[a-z]+[0-9]+", region):
            raise BadSettings(
                f"--region {region!r} is not a region; it may be a zone or a multi-region. "
                "Regions look like us-central1 or europe-west4."
            )
        return cls(project, region)

    @property
    def parent(self) -> str:
        return f"projects/{self.project}/locations/{self.region}"

    def image(self, target: str) -> str:
        """Where `shardmill build-images` puts this version of one of the Dockerfile's targets."""
        project = self.project.replace(":", "/")
        return f"{self.region}-docker.pkg.dev/{project}/{REPOSITORY}/{target}:{__version__}"


def name_for(purpose: str, output: str) -> str:
    """A name that every Google service takes: readable, and the same for the same output."""
    output = output.rstrip("/")
    words = re.findall("[a-z0-9]+", f"shardmill {purpose} {output.split('/')[-1]}".lower())
    digest = hashlib.sha256(output.encode()).hexdigest()[:8]
    return "-".join(dict.fromkeys(words))[:54].rstrip("-") + f"-{digest}"


def require_remote(path: str, what: str) -> None:
    if not storage.is_remote(path):
        raise BadSettings(
            f"{what} {path} is a local path, which Google's machines cannot reach. Use a gs:// "
            "path; `gcloud storage cp --recursive` copies files to a bucket."
        )
