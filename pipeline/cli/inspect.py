"""`shardmill inspect`"""

import json

import click


@click.command("inspect")
@click.argument("paths", metavar="DIR", nargs=-1, required=True)
@click.option(
    "--records",
    "-n",
    default=3,
    type=click.IntRange(0),
    help="Sample records to show.",
    show_default=True,
)
@click.option("--split", help="The split to sample.  [default: the largest]")
@click.option("--version", help="An earlier version, in place of the current one.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with no value cut short.")
def command(
    paths: tuple[str, ...], records: int, split: str | None, version: str | None, as_json: bool
) -> None:
    """Show a dataset's splits, features and sample records.

    DIR may also be files, folders or globs of TFRecords that another tool wrote.
    """
    from pipeline.report import inspection

    found = inspection.inspect(paths, records, split, version)
    click.echo(json.dumps(found, indent=2) if as_json else inspection.as_text(found))
