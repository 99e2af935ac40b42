"""Mistakes in a refresh's config, found before any step has been paid for or published."""

from pipeline.cloud.training import checks
from pipeline.cloud.training.program import Program
from pipeline.dataset import storage, versions
from pipeline.errors import BadSettings
from pipeline.refresh.config import RefreshConfig
from pipeline.stages.run import prepare
from pipeline.stages.settings import Settings

_SPLITS = {"train", "eval", "test"}


def check_sections(config: RefreshConfig) -> None:
    """Those that say how to train and deploy. It reads only the job file of `vertex`."""
    program = Program(config.settings.output, config.work_dir, config.train)
    if config.vertex:
        from pipeline.cloud.training import submit

        if not submit.prepare("refresh", program, config.vertex, dry_run=True).makes_one_model:
            raise BadSettings(
                "A refresh promotes the model of one run of the built-in trainer, and its `vertex` "
                "section asks for a search or for your own trainer. Leave out hyperparameters, "
                "pythonModule, packageUris and the master's image; `train submit` runs those."
            )
    elif config.train:
        checks.built_in(program.arguments(None), flags_only=True)
    if config.deploy:
        from pipeline.cloud import deploy

        deploy.check(config.work_dir, config.deploy)


def check_input(settings: Settings) -> None:
    """Refuses settings that would give a dataset on which no model can be trained and compared."""
    if _is_as_before(settings):
        return
    job = prepare(settings)
    rules, is_json = job.plan.rules, job.plan.rules.recipe.kind == "json"
    if not rules.label:
        fix = "Give its config a `label`" if is_json else "Put each class in a subfolder"
        raise BadSettings(f"A refresh trains a model, and its input has no label. {fix}.")
    if is_json and not job.plan.transform:
        raise BadSettings("A model of JSON needs a transform, so leave out `transform: none`.")
    assigned = {file.split for file in job.ledger.files}
    if empty := _SPLITS - {name for split in assigned for name in rules.shares(split)}:
        raise BadSettings(
            f"A refresh needs the {min(empty)} split, and no record would go there. "
            f"Give it a share in `splits`, or an input of its own, as in {min(empty)}=PATH."
        )


def _is_as_before(settings: Settings) -> bool:
    """Spares the usual night a second listing of the input, which can take minutes."""
    now, _ = versions.current(storage.absolute(settings.output))
    if not (now and now.label and settings.splits == now.splitting.fractions):
        return False
    has_label = now.recipe.kind == "images" or (settings.label and settings.transform != "none")
    return bool(has_label) and {name for name in now.splits if now.splits[name].shards} >= _SPLITS
