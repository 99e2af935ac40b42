"""shardmill versions"""

import click

from pipeline.dataset import manifest, storage, versions


@click.group("versions")
def command() -> None:
    """List, roll back or prune a dataset's versions."""


@command.command("list")
@click.argument("dataset")
def list_(dataset: str) -> None:
    """Show the versions, oldest first. A star marks the current one."""
    root = storage.absolute(dataset)
    current = manifest.load(root).version
    for version in versions.published(root):
        described = manifest.load(root, version)
        mark, created = "*" if version == current else " ", described.created[:19].replace("T", " ")
        click.echo(f"{mark} {version}  {created} UTC  {described.counts.written:,} records")


@command.command()
@click.argument("dataset")
@click.argument("version", required=False)
def rollback(dataset: str, version: str | None) -> None:
    """Make VERSION current; by default, the one that the current version replaced."""
    now = versions.roll_back(storage.absolute(dataset), version)
    click.echo(f"{dataset} is now at version {now.version}.")


@command.command()
@click.argument("dataset")
@click.option("--keep", type=click.IntRange(1), required=True, help="How many of the newest stay.")
def prune(dataset: str, keep: int) -> None:
    """Delete old versions. The current one stays, as does any file that a kept one shares."""
    removed = versions.prune(storage.absolute(dataset), keep)
    click.echo(f"Removed {', '.join(removed)}." if removed else "There was nothing to remove.")
