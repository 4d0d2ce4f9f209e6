"""Training a trial or a stack of them, with checkpoints to resume from but no run directory."""

import shutil
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from litmlp.callbacks import CurveRecorder, Progress
from litmlp.callbacks.divergence import DivergenceError
from litmlp.callbacks.hooks import callbacks_of, find_callback
from litmlp.checkpoint import KEY, Checkpoint
from litmlp.config.parser import as_list
from litmlp.data.loaders import InMemoryDataModule
from litmlp.errors import LitmlpError
from litmlp.models import LitMLP
from litmlp.runs.assembly import Run
from litmlp.runs.checkpoints import Checkpoints, fit_until_stopped
from litmlp.runs.folder import RunFolder
from litmlp.runs.logger import DiscardingLogger
from litmlp.runs.resume import skip_training
from litmlp.runs.selection import find_selector, restore_selected_weights
from litmlp.runs.trainer import training_trainer
from litmlp.runs.trials.failures import format_error, is_trial_failure
from litmlp.runs.trials.trial import SetUpError


class TrialCheckpoints(Checkpoints):
    """Writes best.ckpt to a path of its own, where no other process with this trial replaces it."""

    def __init__(self, directory: Path, settings: dict[str, Any]) -> None:
        super().__init__(RunFolder(directory.parent, directory), settings)
        self._best_path = directory / uuid.uuid4().hex / "best.ckpt"

    @property
    def best_model_path(self) -> str:
        return str(self._best_path)


class RedirectModelCheckpoints(Callback):
    """Gives each `ModelCheckpoint` a directory of this trial, whatever its `dirpath` was."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        # This hook also sees those of `configure_callbacks`, and runs before their own `setup`.
        for index, callback in enumerate(trainer.checkpoint_callbacks):
            if isinstance(callback, ModelCheckpoint):
                callback.dirpath = str(self.directory / f"model_checkpoint_{index}")


def train_trial(
    run: Run,
    seed: int,
    directory: Path,
    callbacks: Sequence[Callback],
    *,
    is_resumable: bool,
    shows_progress: bool = False,
) -> tuple[Trainer, int | None]:
    """Train `run.config.model`, which ends with the weights that `fit` would keep.

    Return the Trainer, and the step of those weights unless they are the last.

    Args:
        seed: Orders a table's batches. As in a stack, it is the same for all trials.
        directory: Receives every checkpoint.
        is_resumable: Whether to write last.ckpt, and to resume from an existing one.
    """
    config = run.config
    if isinstance(config.data, InMemoryDataModule):
        config.data.shuffle_seed = seed
    user_callbacks = as_list(config.trainer["callbacks"])
    # A user's code, or LearningRateMonitor, may expect a logger.
    has_user_code = type(config.model) is not LitMLP or bool(user_callbacks)
    config.trainer["logger"] = DiscardingLogger(directory) if has_user_code else False
    trial_callbacks = [*callbacks, RedirectModelCheckpoints(directory)]
    if is_resumable:
        trial_callbacks.append(TrialCheckpoints(directory, config.settings))
    config.trainer["callbacks"] = [*user_callbacks, *trial_callbacks]
    config.trainer["enable_checkpointing"] = None
    trainer = training_trainer(run, verbose=False)
    if shows_progress and (curves := find_callback(trainer, CurveRecorder)):
        callbacks_of(trainer).append(Progress(curves))

    last_path = directory / "checkpoints/last.ckpt"
    if not last_path.exists():
        fit_until_stopped(trainer, config.model, config.data)
        return trainer, restore_selected_weights(trainer)
    try:
        if Checkpoint.at(last_path).content[KEY]["finished"]:
            skip_training(trainer)
        fit_until_stopped(trainer, config.model, config.data, last_path)
        selector = find_selector(trainer)
        selected_step = restore_selected_weights(trainer)
        if selected_step is None and selector and selector.best_model_path:
            # A killed process can have deleted the file that the restored state names.
            raise LitmlpError(f"{selector.best_model_path} is missing")
    except Exception as error:
        if isinstance(error, DivergenceError) or not is_trial_failure(error):
            raise
        # The cause may be a damaged file, so only a trial that starts from step 0 can fail.
        shutil.rmtree(directory, ignore_errors=True)
        reason = format_error(error).partition(". ")[0]
        raise SetUpError(
            f"Cannot resume a trial: {reason}. Its checkpoints were deleted. "
            "Run the same command again to train it from the start."
        ) from error
    return trainer, selected_step
