"""`shardmill verify`"""

import json
import sys

import click


@click.command("verify")
@click.argument("dataset", metavar="DIR")
@click.option("--version", help="An earlier version, in place of the current one.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def command(dataset: str, version: str | None, as_json: bool) -> None:
    """Check every shard's checksums and counts."""
    from pipeline.dataset import manifest, storage
    from pipeline.dataset.verify import verify
    from pipeline.errors import Failure

    root = storage.absolute(dataset)
    described = manifest.load(root, version)
    shards = [shard for split in described.splits.values() for shard in split.shards]
    total = sum(shard.num_bytes for shard in shards)
    with click.progressbar(length=total, file=sys.stderr, hidden=not sys.stderr.isatty()) as bar:
        faults = verify(root, described, lambda shard: bar.update(shard.num_bytes))
    records = described.counts.written
    if as_json:
        result = {"version": described.version, "num_shards": len(shards), "num_records": records}
        click.echo(json.dumps({**result, "faults": faults}, indent=2))
    elif faults:
        click.echo("\n".join(faults))
    else:
        click.echo(
            f"Version {described.version} is whole: {records:,} records in {len(shards):,} shards."
        )
    if faults:
        raise Failure(
            f"{len(faults)} fault(s) in {root}. The first: {faults[0]} "
            "Copy the dataset again, or run `shardmill preprocess --rebuild`."
        )
