"""`python -m trainer.evaluate`: an exported model's figures on any version of a dataset."""

import click
import msgspec

from pipeline.dataset import manifest, storage
from pipeline.model.quiet import load_tensorflow
from trainer import command


@click.command(context_settings=command.SETTINGS)
@click.option("--model", required=True, help="JOB/model of a finished job.")
@click.option("--data", required=True, help="A dataset from `shardmill preprocess`.")
@click.option("--data_version", help="An earlier version of the dataset.")
@click.option("--split", default="test")
def main(model: str, data: str, data_version: str | None, split: str) -> None:
    """Prints the figures as one JSON object, as in metrics.json. Classes are matched by name."""
    root = storage.absolute(data)
    dataset = manifest.load(root, data_version)
    load_tensorflow()
    from pipeline.model.saved import Model
    from trainer.assessment import assess
    from trainer.data import Source

    source = Source(root, dataset)
    source.check(split)
    with source.damage_named():
        figures, _ = assess(Model(storage.absolute(model)), source, split)
    click.echo(msgspec.json.encode(figures))


if __name__ == "__main__":
    command.run(main, "python -P -m trainer.evaluate")
