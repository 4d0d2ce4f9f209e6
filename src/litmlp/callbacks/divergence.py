"""Stopping a run whose numbers are no longer finite."""

from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from litmlp.callbacks.hooks import is_fitting
from litmlp.errors import LitmlpError
from litmlp.members import members_of


class DivergenceError(LitmlpError):
    pass


class StopOnDivergence(Callback):
    """Looks only now and then: NaN does not go away, and looking for it makes a GPU wait."""

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if is_fitting(trainer):
            stop_if_diverged(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        stop_if_diverged(trainer)


def stop_if_diverged(trainer: Trainer, losses: Tensor | None = None) -> None:
    if not members_of(trainer.lightning_module).any_finite(losses):
        raise DivergenceError(
            f"The loss became NaN or infinite by step {trainer.global_step:,}. Try a smaller "
            "--lr, --trainer.gradient_clip_val 1, or --data.scaling standard."
        )
