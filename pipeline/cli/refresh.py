"""shardmill refresh"""

import click


@click.command("refresh")
@click.option("--config", "config_path", required=True, metavar="FILE", help="The refresh's YAML.")
@click.option(
    "--step",
    type=click.Choice(["preprocess", "train", "promote"]),
    help="Runs only this step, as one task of a scheduler.",
)
@click.option(
    "--accept_data", is_flag=True, help="Skips the data check, for a change that is real."
)
@click.option("--promote", is_flag=True, help="Promotes the new model without comparing it.")
@click.option("--require_gpu", is_flag=True, help="Stops if training here finds no usable GPU.")
def command(
    config_path: str, step: str | None, accept_data: bool, promote: bool, require_gpu: bool
) -> None:
    """Preprocess what changed, train, compare and promote.

    Prints one JSON summary. Exits with 0 if it promoted a model or had nothing to do, 1 if a step
    failed, 2 for a bad config, 3 if the data check failed, and 4 if the new model was held back.
    """
    import msgspec

    from pipeline.refresh import config
    from pipeline.refresh.steps import STEPS, Refresh

    refresh = Refresh(
        config.load(config_path),
        accept_data=accept_data,
        force_promote=promote,
        require_gpu=require_gpu,
    )
    try:
        refresh.run([step] if step else STEPS)
    finally:
        click.echo(msgspec.json.encode(refresh.summary))
