"""When to validate and log: often enough for smooth curves, seldom enough to cost little."""

import math
from typing import Any

from lightning import Callback, LightningModule, Trainer

from litmlp.callbacks.hooks import callbacks_of, find_callback, is_last_step, may_stop, total_steps
from litmlp.data.batches import Batches
from litmlp.data.loaders import InMemoryDataModule

CURVE_POINTS = 200
SHORT_RUN_POINTS = 20
# A validation costs about as much as this many steps of a small network.
SHORTEST_INTERVAL = 25
# Training sees at least this many rows for each row that validation scores.
ROWS_PER_VALIDATED_ROW = 4


def is_logging_step(trainer: Trainer) -> bool:
    """Whether `training_step` calls `self.log`, which takes as long as a small network's step.

    Under a `Schedule`, only where a logger will take the value, unless a callback monitors it.
    """
    schedule = find_callback(trainer, Schedule)
    if schedule is None or schedule.monitors_training:
        return True
    return trainer.should_stop or is_on_the_curves(trainer, trainer.global_step + 1)


def is_on_the_curves(trainer: Trainer, step: int) -> bool:
    interval = trainer.log_every_n_steps or 4 * SHORTEST_INTERVAL  # type: ignore[attr-defined]
    # Powers of two fill the first interval, which a logarithmic step axis stretches.
    is_early_point = step < interval and interval >= SHORTEST_INTERVAL and step.bit_count() == 1
    return step % interval == 0 or step == 1 or is_early_point or is_last_step(trainer, step)


class Schedule(Callback):
    """Fills in the Trainer's length and intervals, where the user gave none.

    Args:
        length: Whether to choose the number of epochs, from the size of a table.
        validation: Whether to choose the validation interval, from the length.
        logging: Whether to choose the logging interval, from the length.
    """

    def __init__(
        self, *, length: bool = False, validation: bool = False, logging: bool = False
    ) -> None:
        self.length, self.validation, self.logging = length, validation, logging

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        data = trainer.datamodule  # type: ignore[attr-defined]
        if stage != "fit":
            return
        if self.length and isinstance(data, InMemoryDataModule):
            trainer.fit_loop.max_epochs = _epochs(trainer, data)
        has_no_rows = isinstance(data, InMemoryDataModule) and not len(data.rows["val"])
        if self.validation and (has_no_rows or not trainer.enable_validation):
            # Only at Lightning's default do EarlyStopping and ModelCheckpoint act without one.
            trainer.check_val_every_n_epoch, self.validation = 1, False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        steps = _interval(total_steps(trainer))
        if self.logging:
            trainer.log_every_n_steps = steps  # type: ignore[attr-defined]
        if self.validation:
            batches = _batches_between_validations(trainer, steps)
            trainer.val_check_interval = trainer.val_check_batch = batches
        monitors = (getattr(callback, "monitor", None) for callback in callbacks_of(trainer))
        self.monitors_training = "train/loss" in monitors


def _epochs(trainer: Trainer, data: InMemoryDataModule) -> int:
    batches, limit = len(data.train_dataloader()), trainer.limit_train_batches
    used = min(limit, batches) if isinstance(limit, int) else int(limit * batches)
    steps = math.ceil(max(used, 1) / trainer.accumulate_grad_batches)  # in an epoch
    fewest = max(trainer.min_epochs or 1, math.ceil((trainer.min_steps or 0) / steps))
    return max(fewest, round(data.suitable_steps / batches))


def _interval(total: float) -> int:
    if math.isinf(total):
        return 4 * SHORTEST_INTERVAL
    return int(max(total // CURVE_POINTS, min(SHORTEST_INTERVAL, total // SHORT_RUN_POINTS), 1))


def _batches_between_validations(trainer: Trainer, steps: int) -> int:
    """Whole epochs, if it is more than one."""
    training, validation = trainer.train_dataloader, trainer.val_dataloaders
    if isinstance(training, Batches) and isinstance(validation, Batches):
        cost = validation.rows * len(training) // training.rows
    else:
        cost = int(sum(count for count in trainer.num_val_batches if math.isfinite(count)))
    # Four passes over a handful of rows are still cheap, so cost only counts when it is large.
    batches = max(steps * trainer.accumulate_grad_batches, ROWS_PER_VALIDATED_ROW * (cost - 1))
    epoch = trainer.num_training_batches
    return int(batches // epoch * epoch) if batches > epoch else batches


class ValidateLastStep(Callback):
    """Otherwise the steps since the last validation could never give the best weights."""

    def __init__(self) -> None:
        self._intervals: tuple[Any, Any] | None = None

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        is_last = is_last_step(trainer, trainer.global_step)
        if not self._intervals and (is_last or (trainer.should_stop and may_stop(trainer))):
            self._intervals = trainer.check_val_every_n_epoch, trainer.val_check_batch
            trainer.check_val_every_n_epoch, trainer.val_check_batch = None, 1
            trainer.should_stop = True  # which also has Lightning log this step

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._intervals:
            trainer.check_val_every_n_epoch, trainer.val_check_batch = self._intervals
            self._intervals = None
