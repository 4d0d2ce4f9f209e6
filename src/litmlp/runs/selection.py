"""The user's own `ModelCheckpoint`: where it writes, and the weights that it selects."""

from typing import Any

import fsspec
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from litmlp.callbacks import BestWeights
from litmlp.callbacks.hooks import callbacks_of, find_callback
from litmlp.callbacks.monitor import find_selecting_checkpoint
from litmlp.runs.folder import RunFolder


class SetCheckpointDirectory(Callback):
    """Directs each `ModelCheckpoint` without a `dirpath` to the run's `checkpoints` directory."""

    def __init__(self, run_directory: RunFolder) -> None:
        self.run_directory = run_directory
        self._redirected: list[ModelCheckpoint] = []

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        for callback in callbacks_of(trainer):
            if isinstance(callback, ModelCheckpoint) and callback.dirpath is None:
                callback.dirpath = str(self.run_directory.checkpoints)
                callback.save_last = False  # the run writes last.ckpt there already
                self._redirected.append(callback)

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        """A `ModelCheckpoint` would forget its best score when a run resumes in a new directory."""
        for callback in self._redirected:
            if state := checkpoint["callbacks"].get(callback.state_key):
                state["dirpath"] = callback.dirpath


def find_selector(trainer: Trainer) -> ModelCheckpoint | None:
    """Return the `ModelCheckpoint` whose choice is best.ckpt, unless `BestWeights` decides."""
    best = find_callback(trainer, BestWeights)
    if best and (best.monitor or best.keep_weights == "last"):
        return None
    return find_selecting_checkpoint(trainer)


def read_selected_checkpoint(trainer: Trainer, copy_path: str | None = None) -> dict[str, Any]:
    """Return the checkpoint that the selector chose, or an empty dictionary if there is none.

    Args:
        copy_path: An earlier copy of it. After a kill, the selector's restored state can name a
            file that the killed process had already replaced.
    """
    selector = find_selector(trainer)
    if not (selector and selector.best_model_path):
        return {}
    for path in filter(None, [selector.best_model_path, copy_path]):
        file_system, name = fsspec.url_to_fs(path)
        if file_system.exists(name):
            return trainer.strategy.checkpoint_io.load_checkpoint(path)
    return {}


def restore_selected_weights(trainer: Trainer, copy_path: str | None = None) -> int | None:
    """After `fit`, give the module its selected weights, and return their step.

    Return None if it keeps the last weights.
    """
    if find_selector(trainer) is None:  # `BestWeights` has loaded its own
        best = find_callback(trainer, BestWeights)
        return int(best.step.max()) if best and best.weights(trainer.lightning_module) else None
    checkpoint = {}
    if trainer.is_global_zero:
        checkpoint = read_selected_checkpoint(trainer, copy_path)
    if not (checkpoint := trainer.strategy.broadcast(checkpoint)):
        return None
    module = trainer.lightning_module
    module.on_load_checkpoint(checkpoint)
    module.load_state_dict(checkpoint["state_dict"], strict=module.strict_loading)
    return checkpoint["global_step"]
