"""The validate and test commands, and opening a checkpoint for any command that uses one."""

from pathlib import Path

from litmlp.checkpoint import Checkpoint
from litmlp.config.arguments import Flags
from litmlp.config.opening import open_checkpoint
from litmlp.config.parser import Config, parse
from litmlp.config.recipes import recipe_path
from litmlp.data import TabularDataModule
from litmlp.data.new_test import use_as_test_rows
from litmlp.data.splits import SPLIT_NAMES, Split
from litmlp.errors import LitmlpError
from litmlp.models import LitMLP
from litmlp.report.result import Result
from litmlp.report.scores import score
from litmlp.runs.assembly import check_model_and_data, locate
from litmlp.runs.folder import data_files
from litmlp.runs.trainer import scoring_trainer
from litmlp.tables.files import Paths, existing_files


def open_for(
    command: str, flags: Flags, recipe: str | None, ckpt_path: Path | None
) -> tuple[Checkpoint, Config]:
    base = recipe_path(recipe) if recipe else None
    ckpt_path = ckpt_path or flags.get_config_ckpt_path()
    if ckpt_path is None and flags.only_prints():
        parse(flags, base=[*filter(None, [base])], command=command)  # which prints, and exits
    checkpoint = Checkpoint.at(locate(ckpt_path, "best.ckpt", flags))
    config = open_checkpoint(checkpoint, flags, recipe=base, command=command)
    check_model_and_data(config)
    return checkpoint, config


def files_in_use(
    checkpoint: Checkpoint, config: Config, flags: Flags, inputs: Paths | None = None
) -> list[Path]:
    """Those that this command, or the run that it opens, has read. None may be overwritten."""
    named = [
        checkpoint.path,
        *map(Path, flags.values_of("--config")),
        *existing_files(inputs or []),
    ]
    trained_on = data_files(checkpoint.path.parent.parent, checkpoint.settings)
    table_files = config.data.files if isinstance(config.data, TabularDataModule) else []
    return [*named, *trained_on, *table_files]


def score_checkpoint(
    checkpoint: Checkpoint, config: Config, split: Split, file: Paths | None = None
) -> Result:
    if file is not None:
        if not isinstance(config.data, TabularDataModule):
            raise LitmlpError("--input needs a model of a table. Drop it.")
        use_as_test_rows(config.data, file)
    result = score(scoring_trainer(config), config.model, config.data, [split], checkpoint.path)
    if not result.scores and not isinstance(config.model, LitMLP):
        step = "test_step" if split == "test" else "validation_step"
        raise LitmlpError(
            f"No finite metric was logged. {type(config.model).__name__} needs a {step} that "
            f"calls self.log, and a {split}_dataloader."
        )
    if not result.scores:
        raise LitmlpError(f"This run has no {SPLIT_NAMES[split]} rows. Train one that has some.")
    result.steps = checkpoint.step
    return result
