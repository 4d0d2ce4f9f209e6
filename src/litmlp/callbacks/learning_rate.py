"""A warm-up in front of any scheduler, and reduce-on-plateau that counts validations."""

import math
import sys
from typing import Any

from lightning import Callback, LightningModule, Trainer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from litmlp.callbacks.hooks import is_fitting, total_steps
from litmlp.errors import LitmlpError
from litmlp.tasks import Evaluation

NEVER = sys.maxsize  # as a scheduler's frequency, this keeps Lightning from stepping it


def warmup_steps(warmup: float, trainer: Trainer) -> int:
    """Below 1, `warmup` is a share of the run."""
    if not 0 < warmup < 1:
        steps = warmup
    elif math.isinf(steps := warmup * total_steps(trainer)):
        raise LitmlpError("This run's length is not known. Give --model.warmup in steps.")
    if steps < 0:
        raise LitmlpError(f"--model.warmup must be at least 0, got {warmup}.")
    return math.ceil(steps)


class WarmUp(Callback):
    """Raises the rate in a straight line to its first value. The scheduler waits until then."""

    def __init__(self, warmup: float) -> None:
        self.warmup = warmup

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._steps = warmup_steps(self.warmup, trainer)
        self._waiting = [(config, config.frequency) for config in trainer.lr_scheduler_configs]
        self.on_train_batch_end(trainer)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        done = trainer.global_step
        if done > self._steps:
            return
        for config, frequency in self._waiting:
            config.frequency = NEVER if done < self._steps else frequency
        for group in trainer.optimizers[0].param_groups if done < self._steps else ():
            # Kept in the optimiser, so that a checkpoint has it.
            full = group.setdefault("lr_after_warmup", group["lr"])
            group["lr"] = full * ((done + 1) / self._steps)


class StepOnPlateau(Callback):
    """Steps `ReduceLROnPlateau` after each validation. Lightning would repeat stale scores."""

    def on_evaluation(self, trainer: Trainer, evaluation: Evaluation) -> None:
        for config in trainer.lr_scheduler_configs if is_fitting(trainer) else ():
            if isinstance(config.scheduler, ReduceLROnPlateau) and config.frequency == NEVER:
                monitor = getattr(config.scheduler, "monitor", "val/loss")
                scores = {f"val/{name}": value for name, value in evaluation.scores.items()}
                config.scheduler.step((trainer.callback_metrics | scores)[monitor])
